"""The sentences of a line. A model that was trained on single sentences leaves out all but one or two."""

import re

import sentencex

_OPENING = re.compile(r"(?<!\S)[\"'“„‘‚«»(\[]|[「『（]")
_CLOSED = re.compile(r"[\"'”“’‘«»)\]」』）]\s*$")


def split_sentences(line: str, language: str) -> list[str]:
    whole = sentencex.segment(language, line)
    sentences, has_begun = [""], False
    for sentence in (part for one in whole for part in _inside_quotes(one, language)):
        # A number in a list, or an emoji, stays with its neighbour.
        if any(map(str.isalpha, sentence)):
            if has_begun:
                sentences.append("")
            has_begun = True
        sentences[-1] += sentence
    return sentences


def _inside_quotes(sentence: str, language: str) -> list[str]:
    """sentencex takes a quotation as one sentence, however many it holds. So hide where they open."""
    parts, start, stop = [], 0, 0
    for found in sentencex.segment(language, _OPENING.sub("*", sentence))[:-1]:
        stop += len(found)
        if not _CLOSED.search(found):  # as in: "Run!" she said.
            parts.append(sentence[start:stop])
            start = stop
    return [*parts, sentence[start:]]


def join_sentences(sentences: list[str]) -> str:
    """Chinese and Japanese put no space after their full stops."""
    return "".join(one if one[-1] in "。！？" else f"{one} " for one in sentences if one).rstrip()
