"""From SentencePiece's pieces to labels that a person can read, and from a word back to its tokens."""

import re
import unicodedata
from collections.abc import Sequence

START_LABEL, END_LABEL = "<s>", "</s>"
SPACE_LABEL = "␣"
JOINED = "·"  # begins a token that goes on with the word before it

_BYTE = re.compile(r"<0x([0-9A-F]{2})>")


def token_labels(pieces: Sequence[str]) -> list[str]:
    """One label a token: "dog", "·s" inside a word, and "न 1/3" for the first byte of three."""
    text, spans = _spell(pieces)
    labels = []
    for place, (piece, span) in enumerate(zip(pieces, spans, strict=True)):
        own = text[span.start : span.stop]
        if not own:
            labels.append(piece)  # the start or the end symbol
        elif (parts := spans.count(span)) > 1:
            labels.append(f"{_visible(own)} {place - spans.index(span) + 1}/{parts}")
        else:
            labels.append(JOINED * _inside_word(text, span.start) + (_visible(own.strip()) or SPACE_LABEL))
    return labels


def find_word(word: str, pieces: Sequence[str]) -> list[int]:
    """The tokens of a word or a phrase, wherever it occurs. Failing that, in another case, or as a label."""
    text, spans = _spell(pieces)
    for flags in (re.NOFLAG, re.IGNORECASE):
        found = {
            place
            for match in re.finditer(re.escape(word), text, flags)
            if not _inside_word(text, match.start()) and not _inside_word(text, match.end())
            for place, span in enumerate(spans)
            if span.start < match.end() and match.start() < span.stop
        }
        if found:
            return sorted(found)
    return [
        place for place, label in enumerate(token_labels(pieces)) if word in (label, label.lstrip(JOINED))
    ]


def printable(text: str) -> str:
    """Without what no font draws and XML forbids: control codes, and bytes that were not UTF-8."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]", "\ufffd", text)


def shortened(text: str, longest: int) -> str:
    """Printable, and without its middle if it is too long."""
    text, half = printable(text), longest // 2
    return text if len(text) <= longest else f"{text[:half]}…{text[-half:]}"


def is_invisible(sign: str) -> bool:
    """A control code, a joiner or a variation selector."""
    return unicodedata.category(sign) in ("Cc", "Cf") or "\ufe00" <= sign <= "\ufe0f"


def _spell(pieces: Sequence[str]) -> tuple[str, list[range]]:
    """The text, and each token's characters in it. The bytes of one character all get that character."""
    text, waiting = "", b""
    spans: list[range] = []
    for piece in pieces:
        if piece in (START_LABEL, END_LABEL):
            spans.append(range(0))
            continue
        own, tokens = piece.replace("▁", " "), 1
        if byte := _BYTE.fullmatch(piece):
            waiting += bytes.fromhex(byte[1])
            if not (own := waiting.decode(errors="ignore")):
                continue
            tokens, waiting = len(waiting), b""
        spans += [range(len(text), len(text) + len(own))] * tokens
        text += own
    return text, spans


def _inside_word(text: str, place: int) -> bool:
    """Are there letters on both sides? Not Chinese or Japanese, which put no spaces between words."""
    return 0 < place < len(text) and all(
        unicodedata.category(side)[0] in "LMN" and not "\u3040" <= side <= "\u9fff"
        for side in text[place - 1 : place + 1]
    )


def _visible(text: str) -> str:
    """A token that would show nothing, such as the joiner inside an emoji, is shown by its number."""
    if all(map(is_invisible, text)):
        return " ".join(f"U+{ord(sign):04X}" for sign in text)
    return printable(text)
