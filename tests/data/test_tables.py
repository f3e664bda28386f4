import csv
import io
from collections import Counter

import pytest

from minitransformer import UserError
from minitransformer.data.pairs import PairReader, TableFormat
from minitransformer.data.text import clean

PAIRS = [
    ("Hello, Tom.", "Hallo, Tom."),
    ('"Run," she said.', '"Lauf", sagte sie.'),
    ("One; two.", "Eins; zwei."),
    ('"Yes."', '"Ja."'),
    ("A dog runs.", "Ein Hund läuft."),
    ('A 5" nail', "Ein Nagel"),
]
CREDIT = "CC-BY 2.0 (France) Attribution: tatoeba.org"


def written(rows, delimiter, quoting=csv.QUOTE_MINIMAL):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=delimiter, quoting=quoting).writerows(rows)
    return buffer.getvalue()


def plain(rows):
    return "".join("\t".join(row) + "\n" for row in rows)


LAYOUTS = {
    "clean": PAIRS,
    "header": [("English", "German"), *PAIRS],
    "header of roles": [("source_text", "target_text"), *PAIRS],
    "target first": [("target", "source"), *((target, source) for source, target in PAIRS)],
    "code": [("en", "swa"), *PAIRS],
    "names": [("English", "Swahili"), *PAIRS],
    "own names": [("Deutsch", "Kiswahili"), *PAIRS],
    "rare codes": [("fra_Latn", "bbj"), *PAIRS],
    "regions": [("en-US", "en-GB"), *PAIRS],
    "labelled": [("English sentences", "text_luo"), *PAIRS],
    "unnamed index": [("", "english", "swahili"), *((str(n), *pair) for n, pair in enumerate(PAIRS))],
    "ids": [("id", "en", "de"), *((f"doc{n}_a", *pair) for n, pair in enumerate(PAIRS))],
    "dates": [("", "en", "de"), *((f"Feb-0{n}", *pair) for n, pair in enumerate(PAIRS))],
    "indonesian": [("id", "en"), *PAIRS],
    "notes": [("url", "en", "note", "de"), *(("a.org/x", one, "It is fine", two) for one, two in PAIRS)],
    "provenance": [("source", "en", "de"), *(("the web", *pair) for pair in PAIRS)],
    "one origin": [("english", "target", "source"), *((*pair, "bible") for pair in PAIRS)],
    "ids of letters": [
        ("id", "en", "de"),
        *((letter, *pair) for letter, pair in zip("abcdef", PAIRS, strict=True)),
    ],
    "no ids": [("ID", "en", "de"), *(("", *pair) for pair in PAIRS)],
    "flattened": [("translation.en", "translation.de"), *PAIRS],
    "numbered": [("sentence1", "sentence2"), *PAIRS],
    "camel case": [("TargetText", "Source segment"), *(pair[::-1] for pair in PAIRS)],
    "padded title": [("My sentences", ""), ("en", "de"), *PAIRS],
    "credits": [(*pair, CREDIT) for pair in PAIRS],
    "row numbers": [("no", "left", "right"), *((str(n), *pair) for n, pair in enumerate(PAIRS))],
    "empty columns": [("", *pair, "") for pair in PAIRS],
    "blank rows": [("", ""), *PAIRS[:2], (), *PAIRS[2:], ("", "")],
    "title": [("My sentences",), (), ("en", "de"), *PAIRS],
}
WRITERS = {
    "plain tabs": plain,
    "aligner": lambda rows: plain(rows).replace("\t", " ||| "),
    "tabs": lambda rows: written(rows, "\t"),
    "quoted tabs": lambda rows: written(rows, "\t", csv.QUOTE_ALL),
    "commas": lambda rows: written(rows, ","),
    "quoted commas": lambda rows: written(rows, ",", csv.QUOTE_ALL),
    "semicolons": lambda rows: written(rows, ";"),
    "excel's hint": lambda rows: "sep=;\n" + written(rows, ";"),
}


@pytest.fixture
def read(tmp_path):
    def read(content, dropped=None, **given):
        (path := tmp_path / "table").write_bytes(content.encode())
        rows = PairReader(None, TableFormat(**given)).read([path], Counter() if dropped is None else dropped)
        return [(clean(source), clean(target)) for source, target in rows]

    return read


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_pairs(read, layout, writer):
    assert read(WRITERS[writer](LAYOUTS[layout])) == PAIRS


@pytest.mark.parametrize("delimiter", "\t,;")
def test_a_quoted_cell_may_span_lines(read, delimiter):
    assert read(written([("One\ntwo.", "Eins zwei."), *PAIRS], delimiter)) == [
        ("One two.", "Eins zwei."),
        *PAIRS,
    ]


@pytest.mark.parametrize(
    "pairs",
    [
        [('"Open', "Auf"), ("middle", "Mitte"), ('close"', "zu")],
        [('"Yes."', '"Ja."'), ("No.", "Nein.")],
        [("Go.", "Geh.")],
        *(
            [first, ("A dog runs", "Ein Hund läuft")]
            for first in [("Yes", "Ja"), ("Hi", "Hallo"), ("No", "Nein")]
        ),
        [("English", "Englisch"), ("dog", "Hund")],
        [("French fries", "Pommes"), ("dog", "Hund")],
        [("12+3", "15"), ("1+1", "2")],
        [("the", "der"), ("and", "und")],
        [("yes", "ja"), ("no", "nein")],
        [("English.", "Englisch."), ("1", "1")],
    ],
)
def test_a_regular_table_of_tabs_is_taken_literally(read, pairs):
    assert read(plain(pairs)) == pairs


def test_roles_are_a_header_above_numbers_too(read):
    assert read("output,input\n15,12+3\n2,1+1\n") == [("12+3", "15"), ("1+1", "2")]


def test_rows_that_do_not_fit_are_counted_and_named(read, caplog):
    dropped = Counter()
    assert read(plain([*PAIRS, ("a", "stray", "tab"), ("alone",)]), dropped) == PAIRS
    assert dropped == {"wrong number of columns": 2}
    assert "line 7" in caplog.text and "line 8" in caplog.text


def test_flags_overrule_the_guesses(read):
    table = plain([("en", "fr", "de"), ("dog", "chien", "Hund")])
    assert read(table, columns=("German", "en")) == [("Hund", "dog")]
    assert read(table, columns=(3, 1), header=False) == [("de", "en"), ("Hund", "dog")]
    assert read("a, b;c\nd, e;f\n", delimiter=";", header=True) == [("d, e", "f")]


@pytest.mark.parametrize(
    ("content", "given", "message"),
    [
        ("a, b;c\nd, e;f\n", {}, "could be split at ',' or at ';'"),
        ("Just one sentence.\nAnd another.\n", {}, "not a regular table"),
        ("Hello, Tom.,Hallo, Tom.\nYes, please.,Ja, bitte.\n", {}, "put quotes"),
        ("a,b\n" * 30 + "c,d,e\n", {}, "line 31 has 3 cells"),
        ('a,b\n"c,d\ne,f\n', {"delimiter": ","}, "line 2 has a stray quotation mark"),
        ("a\tb\n", {"columns": (1, 3)}, "has 2 columns"),
        ("\n\n", {}, "is empty"),
        ("en\tfr\tde\ndog\tchien\tHund\n", {}, "no clear pair.*--columns, from 1 'en', 2 'fr'"),
        ("id\ten\tde\nSaya di sini\tI am here\tIch bin hier\n", {}, "no clear pair"),
        ("doc7_a,Hello,Hallo\ndoc7_b,Yes,Ja\n", {}, "--columns"),
        ("1,Hello,Hallo\nFeb-01,Yes,Ja\n", {}, "--columns"),
        ("id,de\ndoc7_a,Hallo\ndoc7_b,Ja\n", {}, "no clear pair"),
        ("doc7_a,Hallo\ndoc7_b,Ja\n", {}, "no clear pair"),
        ("english,target,source\nHi,Hallo,web\nYes,Ja,bible\n", {}, "no clear pair"),
        ("EN\tJP\nA dog.\t犬。\n", {}, "--header or --no-header"),
        ("English\tRunyankole\nA dog.\tEmbwa.\n", {}, "--header or --no-header"),
        (("a,b" + "," * 16_382 + "\n") * 9, {}, "limit of 1,000 columns"),
        (("a\tb" + "\t" * 16_382 + "\n") * 9, {}, "limit of 1,000 columns"),
        ("a,b\n" + ",\n" * 1_200_000, {}, "1,100,000 empty rows"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_ambiguity_is_named(read, content, given, message):
    with pytest.raises(UserError, match=message):
        read(content, **given)
