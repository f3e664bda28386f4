import bz2
import gzip
import io
import itertools
import lzma
import unicodedata
import zipfile

import pytest

from minitransformer import UserError
from minitransformer.data.text import checked_lines, clean, decoded, read_lines, side_by_side

LINES = ["Ein Mädchen läuft.", "", "Größe: 10 m² … ½"]
CLEAN = "\n".join(LINES) + "\n"


def zipped(content, *names):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names or ["text.txt"]:
            archive.writestr(name, content)
    return buffer.getvalue()


SAVED = {
    "bom": CLEAN.encode("utf-8-sig"),
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "utf-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "utf-32": CLEAN.encode("utf-32"),
    "no final newline": CLEAN[:-1].encode(),
    "decomposed": unicodedata.normalize("NFD", CLEAN).encode(),
    "odd spaces": CLEAN.replace(" ", "\xa0\t").replace("\n", " \n").encode(),
    "gzip": gzip.compress(CLEAN.encode()),
    "gzip of utf-16": gzip.compress(CLEAN.encode("utf-16")),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zip": zipped(CLEAN, "text.txt", "__MACOSX/._text.txt"),
}


@pytest.fixture
def read(tmp_path):
    def read(content, encoding=None):
        (path := tmp_path / "mein Übungstext").write_bytes(content)
        return [clean(line) for line in read_lines(path, encoding)]

    return read


@pytest.mark.parametrize("how", SAVED)
def test_however_it_was_saved(read, how):
    assert read(SAVED[how]) == LINES


def test_only_lf_ends_a_line(read):
    assert read("a\rb\nc\u2028d\ne\x85f\x0cg\n".encode()) == ["a b", "c d", "e f g"]


@pytest.mark.parametrize(("encoding", "line"), [("cp1252", 2), ("latin-1", 2), ("utf-16-le", 1)])
def test_another_encoding_is_named_or_refused_with_its_line(read, encoding, line):
    content = "plain\nKäse\n".encode(encoding)
    with pytest.raises(UserError, match=f"Übungstext, line {line} .*--encoding"):
        read(content)
    assert read(content, encoding) == ["plain", "Käse"]


@pytest.mark.parametrize(
    ("content", "encoding", "message"),
    [
        (b"a\n", "klingon", "no encoding 'klingon'"),
        (b"one\rtwo\r", None, "CR alone: save it with LF"),
        (b"one\r" * 300_000, None, "CR alone: save it with LF"),
        (lzma.compress(CLEAN.encode())[:-20], None, "damaged or cut short"),
        (gzip.compress(CLEAN.encode())[:10] + bytes(range(200, 250)), None, "damaged or cut short"),
        (b"a\n", "zip", "no encoding 'zip'"),
        (gzip.compress(CLEAN.encode())[:-12], None, "damaged or cut short"),
        (zipped(CLEAN)[:-30], None, "damaged or cut short"),
        (zipped(CLEAN, "a.txt", "b.txt"), None, "holds 2 files"),
        (zipped("", "[Content_Types].xml", "xl/workbook.xml"), None, "save it as CSV"),
        (gzip.compress(b"\n" * 2_000_000), None, "blank lines in a row"),
        (b"ok\n" + "ä".encode() * 500_001 + b"\n", None, "line 2 is over the limit of 1,000,000 bytes"),
    ],
    ids=range(12),
)
def test_what_cannot_be_read_is_explained(read, content, encoding, message):
    with pytest.raises(UserError, match=message):
        read(content, encoding)


def test_an_endless_line_is_refused_without_reading_on():
    class Endless(io.RawIOBase):
        given = 0

        def readable(self):
            return True

        def readinto(self, buffer):
            buffer[:] = b"a" * len(buffer)
            self.given += len(buffer)
            return len(buffer)

    with pytest.raises(UserError, match="line 1 is over the limit"):
        list(checked_lines(decoded(bomb := Endless(), "bomb"), "bomb"))
    assert bomb.given < 2_000_000


def test_a_files_name_does_not_say_how_it_is_compressed(tmp_path):
    (path := tmp_path / "unpacked by a browser.gz").write_text("plain\n")
    assert list(read_lines(str(path))) == ["plain"]


def test_sides_may_differ_only_by_blank_lines_at_the_end():
    assert list(side_by_side(["a", "", " "], ["b"], ("x", "y"))) == [("a", "b")]
    with pytest.raises(UserError, match="x has 1 lines, but y has 3"):
        list(side_by_side(["a"], ["", "b", ""], ("x", "y")))
    with pytest.raises(UserError, match="y has at least"):
        list(side_by_side(["a"], itertools.repeat("b"), ("x", "y")))
