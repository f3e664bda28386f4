import json
import re
import tracemalloc

import numpy as np
import pytest

from minitransformer import UserError
from minitransformer.data import Corpus, prepare, prepare_files
from minitransformer.data.symbols import END
from minitransformer.system import storage
from tests.helpers import contents, toy_pairs, write_lines, write_sides

PAIRS = toy_pairs(100)


def decoded(corpus, name):
    split = corpus.split(name)
    sides = [side.padded(np.arange(len(split))) for side in (split.source, split.target)]
    return list(zip(*(map(corpus.vocabulary.decode, side) for side in sides), strict=True))


def test_tokens_are_mapped_and_hold_the_text(corpus):
    tokens = corpus.split("train").target.tokens
    assert isinstance(tokens.base.base, np.memmap) and tokens[-1] == END
    assert decoded(corpus, "train") == toy_pairs(200)


def test_a_table_and_two_files_give_the_same_bytes(tmp_path):
    prepare_files(tmp_path / "a", write_sides(tmp_path / "text", PAIRS))
    prepare_files(tmp_path / "b", write_lines(tmp_path / "table", map("\t".join, PAIRS)))
    assert contents(tmp_path / "a") == contents(tmp_path / "b")


def test_three_lines_with_other_breaks_inside_are_three_pairs(tmp_path):
    pairs = [("a\rb", "c"), ("d", "e\u2028f"), ("g\x85h", "i")]
    assert prepare_files(tmp_path / "data", write_sides(tmp_path / "text", pairs)).pairs == {"train": 3}


def test_validation_is_set_aside_by_source_and_no_test_is_made(tmp_path):
    pairs = [(source, target + ending) for source, target in PAIRS for ending in ("", " Ja.")]
    corpus = prepare_files(tmp_path / "data", write_sides(tmp_path / "text", pairs))
    assert corpus.pairs == {"train": 190, "valid": 10}
    assert not {source for source, _ in decoded(corpus, "train")} & set(corpus.text("valid")[0])
    assert sorted(decoded(corpus, "train") + decoded(corpus, "valid")) == sorted(pairs)
    with pytest.raises(UserError, match="no test split"):
        corpus.text("test")


def test_what_is_dropped_is_counted_and_test_pairs_never_are(tmp_path, cli):
    odd = [("the dog " * 1500, "Hund"), ("", "Hund"), ("dog", " ")]
    files = write_sides(tmp_path / "train", PAIRS[:50] + odd + PAIRS[50:])
    test = write_sides(tmp_path / "test", odd)
    result = cli(
        "prepare", "files", "--train", *files, "--valid", *test, "--test", *test, "--out", tmp_path / "data"
    )
    assert "empty side: 2" in result.out and "over 256 tokens: 1" in result.out
    assert Corpus(tmp_path / "data").pairs == {"train": 100, "valid": 3, "test": 3}


def test_sides_of_different_lengths_leave_nothing_behind(tmp_path):
    files = write_lines(tmp_path / "a", ["x"] * 12), write_lines(tmp_path / "b", ["y"] * 9)
    with pytest.raises(UserError, match=r"a has 12 lines, but .*b has 9"):
        prepare_files(tmp_path / "data", files)
    assert sorted(tmp_path.iterdir()) == [*files]


def test_an_empty_folder_is_filled_and_a_full_one_is_refused(tmp_path):
    files = write_sides(tmp_path / "text", PAIRS)
    (out := tmp_path / "data").mkdir()
    before = contents(prepare_files(out, files).folder)
    with pytest.raises(UserError, match="already exists"):
        prepare_files(out, files, vocabulary=400)
    assert contents(out) == before


def test_a_vocabulary_too_large_shrinks_and_one_too_small_names_a_size(tmp_path, caplog):
    files = write_sides(tmp_path / "text", PAIRS[:50])
    size = len(prepare_files(tmp_path / "large", files, vocabulary=37_000).vocabulary)
    assert size < 1000 and f"37000, so it is reduced to {size}" in caplog.text
    with pytest.raises(UserError, match="too small") as refusal:
        prepare_files(tmp_path / "small", files, vocabulary=10)
    works = int(re.search(r"--vocab-size (\d+)", str(refusal.value))[1])
    assert len(prepare_files(tmp_path / "small", files, vocabulary=works).vocabulary) == works


@pytest.mark.parametrize(
    "text", ["10 m² … ½", "A dog 🐕 runs", "Øresund ﬁ", "यह 中文", "<s> </s> <unk> <0x0A>"]
)
def test_any_text_survives_the_vocabulary(corpus, text):
    assert corpus.vocabulary.decode(corpus.vocabulary.encode(text)) == text


def test_references_never_pass_through_the_tokeniser(tmp_path):
    test = write_sides(tmp_path / "test", [("a", "its own mark, ▁, would become a space")])
    corpus = prepare_files(tmp_path / "data", write_sides(tmp_path / "text", PAIRS), test=test)
    assert corpus.text("test")[1] == ["its own mark, ▁, would become a space"]


def test_validation_pairs_in_training_are_counted(tmp_path, caplog):
    train, valid = write_sides(tmp_path / "train", PAIRS[:90]), write_sides(tmp_path / "valid", PAIRS[80:])
    prepare_files(tmp_path / "data", train, valid)
    assert "10 of the 20 valid sentences also occur in training" in caplog.text


@pytest.mark.extras
def test_memory_does_not_grow_with_the_corpus(tmp_path, monkeypatch):
    monkeypatch.setattr(prepare, "SAMPLE_PAIRS", 500)

    def peak(count):
        tracemalloc.start()
        pairs = ((f"{n} dogs", f"{n} Hunde") for n in range(count))
        prepare.Preparation("files", None, {"train": pairs}).write(tmp_path / str(count), 300)
        highest = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return highest

    assert peak(6000) * 1.2 > peak(30_000)


@pytest.mark.parametrize(
    ("key", "value"), [("pairs", {"train": "many"}), ("languages", ["en"]), ("name", None)]
)
def test_an_index_of_the_wrong_shape_is_refused_though_its_checksum_is_right(tmp_path, key, value):
    path = prepare_files(tmp_path / "data", write_sides(tmp_path / "text", PAIRS)).folder / "data.json"
    index = json.loads(path.read_text())
    del index["checksum"]
    storage.write_json(path, "data", index | {key: value})
    with pytest.raises(UserError, match=f"data.json is damaged.*{key}"):
        Corpus(tmp_path / "data")


@pytest.mark.parametrize(
    "name", ["data.json", "sentencepiece.model", "train.source.tokens", "train.target.offsets"]
)
def test_a_damaged_corpus_is_refused(tmp_path, name):
    path = prepare_files(tmp_path / "data", write_sides(tmp_path / "text", PAIRS)).folder / name
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(UserError, match="damaged"):
        Corpus(tmp_path / "data").split("train")
