"""BLEU, by sacreBLEU (Post, 2018)."""

import logging
import re
from collections.abc import Sequence
from typing import NamedTuple

import regex

from minitransformer.data import Corpus
from minitransformer.data.text import clean, is_changed_by_cleaning, side_by_side
from minitransformer.system.errors import UserError

log = logging.getLogger(__name__)

TOKENISERS = ("13a", "intl", "zh", "char", "none")

NORMALISED = "|norm:nfc"  # ends a signature, where the tools of others would be given another text

# Unicode's own word on where a line may break inside a run of letters, as it may where words have no spaces.
# Korean has spaces, but joins its particles to the words.
_UNSPACED = regex.compile(r"[\p{L}\p{M}](?<=[\p{lb=ID}\p{lb=CJ}\p{lb=SA}\p{Hangul}])")
_HAN = regex.compile(r"\p{Han}")


class Score(NamedTuple):
    bleu: float
    signature: str  # two scores can be compared only if these are equal
    details: str

    def of_split(self, corpus: Corpus, split: str) -> "Score":
        """`prepare` may have normalised the references already."""
        if split not in corpus.index.get("normalised", []):
            return self
        return self._replace(signature=self.signature.removesuffix(NORMALISED) + NORMALISED)


def bleu(hypotheses: Sequence[str], references: Sequence[str], tokenise: str | None = None) -> Score:
    """The corpus score of plain, detokenised text. The tokeniser is 13a, where spaces mark the words."""
    from sacrebleu.metrics.bleu import BLEU

    outputs, wanted, mark = scorable_lines(hypotheses, references)
    if tokenise not in (None, *TOKENISERS):
        raise UserError(f"there is no tokeniser {tokenise!r}: choose from {', '.join(TOKENISERS)}")

    suitable = _suitable_tokeniser(wanted)
    if suitable != "13a" and tokenise not in ("zh", "char"):
        action = "the score will be too low: use" if tokenise else "it is scored with"
        log.warning(f"spaces do not mark the reference's words, so {action} --tokenize {suitable}")
    metric = BLEU(tokenize=tokenise or suitable, force=True)
    result = metric.corpus_score(outputs, [wanted])
    if result.totals[-1] == 0:
        log.warning("no line of the output has four words, so BLEU is 0 however good it is")
    return Score(result.score, f"{metric.get_signature()}{mark}", str(result).split(" ", 3)[3])


def scorable_lines(hypotheses: Sequence[str], references: Sequence[str]) -> tuple[list[str], list[str], str]:
    """Both texts, cleaned, and what the signature must add for that. What cannot be scored is refused."""
    names = "the output", "the reference"
    hypotheses, references = (_lines(*text) for text in zip(names, (hypotheses, references), strict=True))
    pairs = list(side_by_side(map(clean, hypotheses), map(clean, references), names))
    outputs, wanted = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
    if not any(wanted):
        raise UserError("the reference is empty: give one translation a line")
    for name, lines in zip(names, (outputs, wanted), strict=True):
        _warn_about_tokens(name, lines)
    return outputs, wanted, NORMALISED * any(map(is_changed_by_cleaning, (*hypotheses, *references)))


def _lines(name: str, text: Sequence[str]) -> list[str]:
    lines = list(text)
    if isinstance(text, str) or not all(isinstance(line, str) for line in lines):
        raise UserError(f'{name} must be a list of lines, as in bleu(["A dog runs."], ["A dog is running."])')
    return lines


def _suitable_tokeniser(references: list[str]) -> str:
    text = "".join(references)
    words, cased = text.count(" ") + len(references), sum(map(str.islower, text)) > len(text) / 5
    unspaced, han = len(_UNSPACED.findall(text)), len(_HAN.findall(text))
    has_few_spaces = len(text) > 20 * words or (
        text.count(" ") < len(text) / 25 and not cased and not text.isascii()
    )
    if unspaced < len(text) / 5 and not has_few_spaces:
        return "13a"
    return "zh" if han > 0.9 * unspaced and han >= len(text) / 5 else "char"


def _warn_about_tokens(name: str, lines: list[str]) -> None:
    if marked := sum(
        "▁" in line or re.search(r"\S@@( |$)", line) is not None or "@@ " in line for line in lines
    ):
        log.warning(
            f"{name} still holds subword marks (▁ or @@) on {marked} of its lines, "
            "so the score will be wrong: join the pieces into words first"
        )
    elif sum(line.endswith(" .") for line in lines) > len(lines) / 2:
        log.warning(f"{name} looks tokenised, so the score will not compare with others: detokenise it first")
