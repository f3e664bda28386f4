import pytest

from minitransformer.plots.labels import find_word, token_labels


def in_bytes(text):
    return [f"<0x{byte:02X}>" for byte in text.encode()]


@pytest.mark.parametrize(
    ("pieces", "labels"),
    [
        (["<s>", "▁The", "▁dog", "s", ".", "</s>"], ["<s>", "The", "dog", "·s", ".", "</s>"]),
        (["▁", *in_bytes("नन")], ["␣", *["न 1/3", "न 2/3", "न 3/3"] * 2]),
        (["▁a", *in_bytes("$z🐕")], ["a", "$", "z", "🐕 1/4", "🐕 2/4", "🐕 3/4", "🐕 4/4"]),
        (in_bytes("\x07\u200d"), ["U+0007", "U+200D 1/3", "U+200D 2/3", "U+200D 3/3"]),
        (["▁今", "天"], ["今", "天"]),
        # GPT-2's tokens may hold several bytes, and parts of two characters.
        (["▁wasn", "<0xE2><0x80>", "<0x99>", "t"], ["wasn", "’ 1/2", "’ 2/2", "t"]),
        (["▁<0xE6><0x97>", "<0xA5>の<0xE6>", "<0x9C><0xAC>"], ["日 1/2", "日 2/2 の 本 1/2", "本 2/2"]),
        (["a", "\n\n", "▁▁", "\t", ",\ufdd1", "\xa0"], ["a", "↵↵", "␣␣", "U+0009", ",↵", "U+00A0"]),
        (["▁", "<unk>Ö", "l", "<unk>"], ["␣", "Ö <unk>", "·l", "<unk>"]),
        (["<0xE2>", "▁a", "<0x80>", "</s>"], ["\ufffd", "a", "\ufffd", "</s>"]),  # bytes that spell nothing
    ],
)
def test_labels_show_the_users_characters(pieces, labels):
    assert token_labels(pieces) == labels


@pytest.mark.parametrize(
    ("word", "tokens"),
    [
        ("it", [3]),  # not the start of "its", nor "It"
        ("It", [0]),
        ("IT", [0, 3]),
        ("its", [1, 2]),
        ("its it", [1, 2, 3]),
        ("é", [6, 7]),
        (".", [4]),
        ("s", [2]),
        ("</s>", [8]),
        ("t", []),
    ],
)
def test_a_word_is_all_of_its_tokens(word, tokens):
    assert find_word(word, ["▁It", "▁it", "s", "▁it", ".", "▁", *in_bytes("é"), "</s>"]) == tokens


@pytest.mark.parametrize(
    ("word", "pieces", "tokens"),
    [
        ("café", ["▁a", "▁cafe", *in_bytes("\u0301")], [1, 2, 3]),
        ("m²", ["▁a", "▁m", "2"], [1, 2]),
        ("a dog", ["a", "\n", "dog", "."], [0, 1, 2]),
        ("แมว", ["▁มี", "แม", "ว", "ดำ"], [1, 2]),  # Thai has no spaces
    ],
)
def test_a_word_is_found_however_the_model_spells_it(word, pieces, tokens):
    assert find_word(word, pieces) == tokens
