"""JSON Lines and TMX, as records: each has the texts of one sentence, by name."""

import json
from collections.abc import Iterable, Iterator
from typing import Any
from xml.etree import ElementTree

from minitransformer.data.text import MAX_LINE_BYTES, NotText
from minitransformer.system.errors import UserError
from minitransformer.system.outputs import PathLike

Record = tuple[int, dict[str, str]]  # the line's number, and its fields

_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
_FORMATTING = ("bpt", "ept", "it", "ph", "ut")  # TMX's elements for the codes of another format


def json_records(lines: Iterable[str], name: PathLike) -> Iterator[Record]:
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                fields = json.loads(line)
                fields = fields["translation"] if isinstance(fields.get("translation"), dict) else fields
                yield number, {key: _text(value) for key, value in fields.items()}
        except (ValueError, AttributeError, RecursionError):
            raise UserError(
                f'{name}, line {number} is not a JSON object: give one a line, as {{"en": …, "de": …}}'
            ) from None


def _text(value: Any) -> str:
    text = "" if isinstance(value, dict | list | None) else str(value)
    text.encode()  # JSON can spell half a character
    return text.replace("\0", " ")


def tmx_records(chunks: Iterable[str], name: PathLike) -> Iterator[Record]:
    """A record for each <tu>, with the file's source language first."""
    parser: Any = ElementTree.XMLPullParser(["start", "end"])
    number, pending, source, body = 1, 0, "", ElementTree.Element("body")
    try:
        for chunk in chunks:
            if "\0" in chunk:
                raise NotText(name, number)
            parser.feed(chunk if pending or number > 1 else chunk.lstrip())
            pending += len(chunk)
            for event, element in parser.read_events():
                tag = element.tag.rpartition("}")[2]
                source = element.get("srclang", source).lower() if tag == "header" else source
                body = element if tag == "body" else body
                if (event, tag) == ("end", "tu"):
                    yield number, dict(sorted(_variants(element), key=lambda one: one[0] != source))
                    pending = 1
                    body.clear()  # so that memory stays flat
            if pending > 3 * MAX_LINE_BYTES:
                raise UserError(f"{name}, line {number} is past the limit of 3,000,000 characters for a <tu>")
            number += chunk.endswith("\n")
        parser.close()
    except (ElementTree.ParseError, RecursionError) as error:
        raise UserError(f"{name} is not well-formed XML ({error}): export it as TMX again") from None


def _variants(unit: ElementTree.Element) -> Iterator[tuple[str, str]]:
    for variant in unit.iterfind("{*}tuv"):
        language = variant.get(_XML_LANG) or variant.get("lang", "")
        yield language.lower(), "".join(map(_words, variant.iterfind("{*}seg")))


def _words(element: ElementTree.Element) -> str:
    if element.tag.rpartition("}")[2] in _FORMATTING:
        return ""
    return (element.text or "") + "".join(_words(child) + (child.tail or "") for child in element)
