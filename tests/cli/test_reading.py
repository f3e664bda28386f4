"""What the commands make of users' files."""

import json
import subprocess
import unicodedata
from xml.sax.saxutils import escape

import pytest

from minitransformer.cli.arguments import make_parser
from minitransformer.data import Corpus, prepare_files, text
from minitransformer.decoding import Translation, Translator
from tests.helpers import PROGRAM, SMALL, extras, set_flags, toy_pairs, write_lines

PAIRS = [*toy_pairs(11), ('" Hello , " he said <b> & left .', '" Hallo " , sagte er .')]


def two_files(folder, pairs):
    return [
        write_lines(folder / f"a.{name}", [pair[n] for pair in pairs]) for n, name in enumerate(("en", "de"))
    ]


def aligner(folder, pairs):
    return [write_lines(folder / "aligned", map(" ||| ".join, pairs))]


def table(folder, pairs):
    return [write_lines(folder / "t.tsv", ["en\tde", *map("\t".join, pairs)])]


def reversed_table(folder, pairs):
    return [write_lines(folder / "r.tsv", ["German\tEnglish", *(f"{de}\t{en}" for en, de in pairs)])]


def json_lines(folder, pairs):
    records = ({"id": n, "translation": {"en": en, "de": de}} for n, (en, de) in enumerate(pairs))
    return [write_lines(folder / "j.jsonl", (json.dumps(one, sort_keys=one["id"] % 2) for one in records))]


def flat_json_lines(folder, pairs):
    records = (
        {"id": f"doc{n}", "de": de, "fr": f"Bonjour {n} fois", "en": en} for n, (en, de) in enumerate(pairs)
    )
    return [write_lines(folder / "flat", map(json.dumps, records))]


def tmx(folder, pairs):
    units = "".join(
        f'<tu><tuv xml:lang="de-DE"><seg>{escape(de)}</seg></tuv><tuv xml:lang="en-US"><note>x</note>'
        f"<seg><bpt>&lt;i&gt;</bpt><hi>{escape(en[:3])}</hi>{escape(en[3:])}</seg></tuv></tu>"
        for en, de in pairs
    )
    content = (
        f'<?xml version="1.0" encoding="UTF-16"?><tmx><header srclang="en-US"/><body>{units}</body></tmx>'
    )
    (folder / "m.tmx").write_text(content, "utf-16")
    return [folder / "m.tmx"]


@pytest.fixture
def prepare(cli, tmp_path, trained):
    def prepare(*flags):
        return cli("prepare", "files", *flags, "--vocab-from", trained, "--out", tmp_path / "data")

    return prepare


def pairs_in(tmp_path, split):
    corpus = Corpus(tmp_path / "data")
    tokens = corpus.split(split)
    rows = range(len(tokens))
    sides = [
        [side.tokens[side.offsets[n] : side.offsets[n + 1]] for n in rows] for side in vars(tokens).values()
    ]
    return [tuple(map(corpus.vocabulary.decode, pair)) for pair in zip(*sides, strict=True)]


@pytest.mark.parametrize("write", [two_files, aligner, table, json_lines, tmx])
def test_each_format_gives_the_same_pairs_and_shows_the_first(write, prepare, tmp_path):
    result = prepare("--train", *write(tmp_path, PAIRS))
    assert pairs_in(tmp_path, "train") == PAIRS
    assert f"{PAIRS[0][0]!r} -> {PAIRS[0][1]!r}" in result.err and ("columns" in result.err) != (
        write is two_files
    )
    languages = {aligner: None, tmx: ("en-US", "de-DE")}.get(write, ("en", "de"))
    assert Corpus(tmp_path / "data").languages == languages


@pytest.mark.parametrize("split", ["train", "test"])
def test_several_corpora_in_any_mix_keep_one_direction(split, prepare, tmp_path):
    writers = [reversed_table, flat_json_lines, two_files, aligner, json_lines, tmx]
    flags = [
        word
        for n, write in enumerate(writers)
        for word in (f"--{split}", *write(tmp_path, PAIRS[2 * n :][:2]))
    ]
    assert prepare(*flags, *["--train", *table(tmp_path, PAIRS)] * (split == "test")).status == 0
    assert pairs_in(tmp_path, split) == PAIRS


@pytest.mark.parametrize(("flags", "step"), [([], 1), (["--columns", 2, 1], -1), (["--pair", "de-en"], -1)])
def test_columns_follow_their_names(flags, step, prepare, tmp_path):
    prepare("--train", *table(tmp_path, PAIRS), "--test", *reversed_table(tmp_path, PAIRS), *flags)
    assert pairs_in(tmp_path, "test") == pairs_in(tmp_path, "train") == [pair[::step] for pair in PAIRS]


def test_a_first_record_with_one_side_does_not_set_the_direction(prepare, tmp_path):
    prepare("--train", write_lines(tmp_path / "j", ['{"de": "Hallo."}', '{"en": "Yes.", "de": "Ja."}']))
    assert pairs_in(tmp_path, "train") == [("Yes.", "Ja.")]


def test_what_would_mix_up_the_pairs_is_refused(prepare, tmp_path):
    files, tsv = two_files(tmp_path, PAIRS), table(tmp_path, PAIRS)
    french = write_lines(tmp_path / "fr", ["en\tfr", "A dog.\tUn chien."])
    for flags, message in [
        (["--train", *files, "--test", *files[::-1]], "source's file first"),
        (["--train", *tsv, *reversed_table(tmp_path, PAIRS)], "a flag of its own"),
        (
            ["--train", *aligner(tmp_path, PAIRS), "--test", *reversed_table(tmp_path, PAIRS)],
            "other way.*--pair",
        ),
        (["--train", *tsv, "--train", french], "has en-fr, not en-de.*--columns"),
        (["--train", *flat_json_lines(tmp_path, PAIRS)], "--columns"),
        (["--train", write_lines(tmp_path / "j", ['{"en": "a", "de": "b"}', "{"])], "line 2 is not a JSON"),
        (["--train", write_lines(tmp_path / "x", ["<tmx><body><tu>"])], "not well-formed"),
        (["--train", write_lines(tmp_path / "y", ["<tmx><body><tu>", *["a" * 1000] * 4000])], "limit"),
    ]:
        result = prepare(*flags)
        assert result.status == 1 and all(part in result.err for part in message.split(".*")), result.err
        assert not (tmp_path / "data").exists()


def test_sentencepieces_own_characters_survive(tmp_path):
    pairs = [(f"▅ {source} ▁x", f"{target}▅") for source, target in PAIRS]
    prepare_files(tmp_path / "data", two_files(tmp_path, pairs), vocabulary=400)
    assert pairs_in(tmp_path, "train") == pairs


def test_the_advice_on_encodings_names_one_file(cli, tmp_path):
    lines = ["Die Mädchen laufen über die Straße."]
    output, reference = write_lines(tmp_path / "out.txt", lines), tmp_path / "ref.txt"
    reference.write_text(lines[0], "cp1252")
    advice = cli("score", output, reference).err.partition("as in ")[2].replace("'", "").strip().split(" ", 1)
    for flags in (
        advice,
        ["--encoding", "ref.txt=cp1252"],
        ["--encoding", "cp1252", "--encoding", f"{output}=utf-8"],
    ):
        assert "BLEU 100.00" in cli("score", output, reference, *flags).out
    assert "BLEU 100.00" in cli("score", reference, reference, "--encoding", "cp1252").out
    assert "is not read" in cli("score", output, output, "--encoding", "other=cp1252").err
    assert "both" in cli("score", output, output, "--encoding", "cp1252", "--encoding", "latin-1").err


@pytest.mark.parametrize(
    "command",
    [
        "translate m --input a --input b",
        "train d --out a --out b",
        "train d --out r --config a --config b",
        "train d --out r --steps 1 --steps 2",
        "prepare files --train a --out d --columns 1 2 --columns 2 3",
        "prepare files --train a --out d --header --no-header",
        "score a b --lowercase de --lowercase fr",
    ],
)
def test_a_repeated_flag_is_refused(command, cli):
    result = cli(*command.split())
    assert result.status == 2 and ("twice" in result.err or "not allowed with" in result.err)


def test_a_repeated_list_is_joined_and_a_repeated_setting_refused(cli):
    parse = make_parser().parse_args
    assert parse(["ablate", "d", "--out", "o", "--rows", "A", "--rows", "E"]).rows == ["A", "E"]
    assert parse(["attention", "m", "s", "--kind", "cross", "--kind", "encoder"]).kind == ["cross", "encoder"]
    assert (
        "dropout twice" in cli("train", "d", "--out", "r", "--set", "dropout=0", "--set", "dropout=0.3").err
    )


@pytest.mark.parametrize("command", ["score - {file}", *extras("score-trees {file} -")])
def test_an_endless_stream_is_refused(command, tmp_path):
    arguments = command.format(file=write_lines(tmp_path / "file", ["(A a)"]).as_posix()).split()
    with subprocess.Popen(
        [*PROGRAM, *arguments], stdin=subprocess.PIPE, stderr=subprocess.PIPE, bufsize=0
    ) as process:
        with pytest.raises(OSError):
            for _ in range(1000):
                process.stdin.write(b"(A a)\n" * 1000)
        assert b"over the limit of 200,000 lines" in process.stderr.read()


@pytest.mark.parametrize("limit", ["MAX_HELD_LINES", "MAX_HELD_CHARACTERS"])
def test_a_huge_validation_set_is_refused(limit, prepare, tmp_path, monkeypatch):
    monkeypatch.setattr(text, limit, 10, raising=False)
    files = two_files(tmp_path, PAIRS)
    assert "valid split is over the limit" in prepare("--train", *files, "--valid", *files).err


def test_a_file_is_translated_a_block_at_a_time(cli, trained, tmp_path, monkeypatch):
    blocks = []
    monkeypatch.setattr("minitransformer.data.blocks.BLOCK_LINES", 4)

    def echo(_, lines, **options):
        blocks.append(len(lines))
        return [[Translation(line, 0, 0, 0)] for line in lines]

    monkeypatch.setattr(Translator, "n_best", echo)
    file = write_lines(tmp_path / "in", range(10))
    assert cli("translate", trained, "--input", file).out == file.read_text() and blocks == [4, 4, 2]

    # With --output, nothing is kept unless all is. So a fault must show before any work.
    file.write_bytes(file.read_bytes() + b"\xff\n")
    assert "line 11" in cli("translate", trained, "--input", file, "--output", tmp_path / "out").err
    write_lines(file, [*range(10), "dog " * 30_000])
    assert "line 11 has 30000" in cli("translate", trained, "--input", file, "--output", tmp_path / "out").err
    assert len(blocks) == 3


def test_sentences_seen_in_training_are_counted_stored_and_shown(prepare, cli, trained, tmp_path):
    data, train = tmp_path / "data", [*PAIRS[:6], ("Ёж, беги!", "Lauf.")]
    seen = [PAIRS[0], (PAIRS[1][0].upper(), "x"), (f"“{PAIRS[2][0][:-1]}!”", "y"), ("ёж беги", "z")]
    held_out = write_lines(tmp_path / "held", map("\t".join, [*seen, ("Уж, беги!", "Lauf."), *PAIRS[6:9]]))
    prepare("--train", *two_files(tmp_path, train), "--valid", held_out, "--test", held_out)
    assert json.loads(cli("info", data, "--json").out)["seen_in_training"] == {"valid": 4, "test": 4}
    flags = set_flags(SMALL | {"valid_every": 1})
    assert "(4 of the 8 valid" in cli("train", data, "--out", tmp_path / "run", "--steps", 1, *flags).err
    for command, count in (
        (["evaluate", tmp_path / "run", data], 4),
        (["evaluate", trained, data], None),  # it has seen other data
        (["score", data / "test.source.txt", data / "test.target.txt"], 4),
    ):
        assert "4 of the 8 test sentences also occur in training" in cli(*command).out
        assert json.loads(cli(*command, "--json").out)["seen_in_training"] == count
    flags = set_flags(SMALL | {"batch_tokens": 100})
    assert (
        "4 of the 8 valid"
        in cli("ablate", data, "--out", tmp_path / "a", "--rows", "E", "--steps", 1, *flags).out
    )


def test_references_that_prepare_normalised_show_in_the_signature(prepare, cli, trained, tmp_path):
    test = write_lines(tmp_path / "test", [unicodedata.normalize("NFD", "A girl runs.\tEin Mädchen läuft.")])
    prepare("--train", *table(tmp_path, PAIRS), "--test", test)
    assert "|norm:nfc" in cli("evaluate", trained, tmp_path / "data").out


def memory(folder, units):
    """A TMX file, from a dict of languages and segments for each unit."""
    variants = (
        "".join(f'<tuv xml:lang="{tag}"><seg>{seg}</seg></tuv>' for tag, seg in unit.items())
        for unit in units
    )
    return write_lines(
        folder / "m.tmx", ["<tmx><body>", *(f"<tu>{one}</tu>" for one in variants), "</body></tmx>"]
    )


def test_a_code_in_tmx_separates_words_only_where_it_did(prepare, tmp_path):
    cases = {
        "door<ph>&lt;br/&gt;</ph>and": "door and",
        'door.<ph x="1" type="lb"/><ph/>And': "door. And",
        "door<ept>&lt;/li&gt;</ept><bpt>&lt;li&gt;</bpt>and": "door and",
        r"door<ut>\par</ut>and": "door and",
        "<bpt>&lt;b&gt;</bpt>un<ept>&lt;/b&gt;</ept>tie": "untie",
        "door<ph>&amp;shy;</ph>bell": "doorbell",
        "(<ph>{1}</ph>a door<ph>{2}</ph>).": "(a door).",
    }
    prepare("--train", memory(tmp_path, ({"en": seg, "de": "Tür"} for seg in cases)))
    assert [source for source, _ in pairs_in(tmp_path, "train")] == list(cases.values())


@pytest.mark.parametrize("first", [3, 1001])
@pytest.mark.parametrize(
    ("tags", "flags", "is_kept"),
    [
        (("en-US", "en-GB"), [], True),
        (("en-US", "EN"), ["--pair", "en-de"], True),
        (("en-US", "en-GB"), ["--pair", "en_US-de"], False),
        (("zh-CN", "zh-TW"), ["--columns", 1, 2], False),
    ],
)
def test_a_language_may_change_its_region_within_a_file(prepare, tmp_path, first, tags, flags, is_kept):
    units = [{tags[n >= first]: f"A dog {n}.", "de": f"Ein Hund {n}."} for n in range(first + 2)]
    done = prepare("--train", memory(tmp_path, units), "--valid", *aligner(tmp_path, [("A", "B")]), *flags)
    assert done.status == 0 and Corpus(tmp_path / "data").pairs["train"] == first + 2 * is_kept, done.err


def test_two_regions_in_one_unit_are_two_sides(prepare, tmp_path):
    prepare("--train", memory(tmp_path, [{"en-US": "The color.", "en-GB": "The colour."}]))
    assert pairs_in(tmp_path, "train") == [("The color.", "The colour.")]


def test_what_is_no_text_in_json_is_an_empty_side(prepare, tmp_path):
    values = ['"Ja."', "NaN", "Infinity", "-Infinity", "null", "true", "1.50"]
    prepare("--train", write_lines(tmp_path / "j", (f'{{"en": "Yes.", "de": {one}}}' for one in values)))
    assert pairs_in(tmp_path, "train") == [("Yes.", "Ja."), ("Yes.", "1.50")]
    assert Corpus(tmp_path / "data").index["dropped"] == {"train": {"empty side": 5}}
