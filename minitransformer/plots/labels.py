"""From a vocabulary's pieces to labels that a person can read, and from a word back to its tokens."""

import re
import unicodedata
from collections.abc import Sequence

from minitransformer.data.vocabulary import WITHOUT_STAND_INS

START_LABEL, END_LABEL = "<s>", "</s>"
UNKNOWN_LABEL = "<unk>"  # in a piece, it may be followed by the characters that it replaced
JOINED = "·"  # marks a token that continues the word before it

_BYTE = re.compile(rb"<0x([0-9A-F]{2})>")
# Thai, Lao, Burmese, Khmer, Japanese and Chinese put no spaces between words.
_UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u9fff]")


def token_labels(pieces: Sequence[str]) -> list[str]:
    """One label a token: "dog", "·s" inside a word, and "न 1/3" for the first of a character's three."""
    text, spans = _spell(pieces)
    holders: list[list[int]] = [[] for _ in text]  # the tokens that have a byte of each character
    for token, span in enumerate(spans):
        for place in span:
            holders[place].append(token)

    def label(token: int) -> str:
        span = spans[token]
        whole = "".join(text[place] for place in span if len(holders[place]) == 1)
        shared = {
            place: f"{_visible(text[place])} {holders[place].index(token) + 1}/{len(holders[place])}"
            for place in span
            if len(holders[place]) > 1
        }
        if shared:  # one of GPT-2's tokens can end one character, hold others whole, and begin another
            first = shared.pop(span.start, "")
            return " ".join(filter(None, [first, _visible(whole.strip(" ")), *shared.values()]))
        if pieces[token].startswith(UNKNOWN_LABEL):
            return f"{shortened(_visible(whole), 12)} {UNKNOWN_LABEL}"
        return JOINED * _inside_word(text, span.start) + _visible(whole.strip(" ") or "␣" * len(whole))

    return [label(token) if span else pieces[token] for token, span in enumerate(spans)]


def find_word(word: str, pieces: Sequence[str]) -> list[int]:
    """The tokens of every occurrence of a word or phrase. If none, ignore case, and then match labels."""
    text, spans = _spell(pieces)
    # A model may have read "é" as "e" and an accent, or "²" as "2".
    spellings = (unicodedata.normalize(form, word).split() for form in ("NFC", "NFD", "NFKC"))
    pattern = "|".join(r"\s+".join(map(re.escape, words)) for words in spellings)
    for flags in (re.NOFLAG, re.IGNORECASE):
        found = {
            place
            for match in re.finditer(pattern, text, flags)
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
    """Replace what no font draws and XML forbids: control codes, and bytes that were not UTF-8."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]", "\ufffd", text)


def shortened(text: str, longest: int) -> str:
    """The printable text, with its middle left out if it is too long."""
    text, half = printable(text), longest // 2
    return text if len(text) <= longest else f"{text[:half]}…{text[-half:]}"


def is_invisible(char: str) -> bool:
    """A control code, a joiner or a variation selector."""
    return unicodedata.category(char) in ("Cc", "Cf") or "\ufe00" <= char <= "\ufe0f"


def _spell(pieces: Sequence[str]) -> tuple[str, list[range]]:
    """The text, and each token's characters in it: all those of which the token has at least one byte."""
    tokens = list(map(_bytes, pieces))
    text = b"".join(tokens).decode(errors="surrogateescape")  # a model may write bytes that spell nothing
    character_at = [place for place, char in enumerate(text) for _ in char.encode(errors="surrogateescape")]
    spans, start = [], 0
    for token in tokens:
        own = character_at[start : start + len(token)]
        spans.append(range(own[0], own[-1] + 1) if own else range(0))
        start += len(token)
    return text.translate(WITHOUT_STAND_INS), spans


def _bytes(piece: str) -> bytes:
    text = "" if piece in (START_LABEL, END_LABEL) else piece.removeprefix(UNKNOWN_LABEL)
    return _BYTE.sub(lambda byte: bytes([int(byte[1], 16)]), text.replace("▁", " ").encode())


def _inside_word(text: str, place: int) -> bool:
    """Are there letters on both sides, in a script that puts spaces between its words?"""
    return 0 < place < len(text) and all(
        unicodedata.category(side)[0] in "LMN" and not _UNSPACED.match(side)
        for side in text[place - 1 : place + 1]
    )


def _visible(text: str) -> str:
    """A token that would show nothing, such as the joiner inside an emoji, is shown by its number."""
    text = text.replace("\n", "↵")
    if all(is_invisible(char) or char.isspace() for char in text):
        return " ".join(f"U+{ord(char):04X}" for char in text)
    return printable(text)
