"""BLEU, by sacreBLEU (Post, 2018)."""

import logging
import re
from collections.abc import Sequence
from typing import NamedTuple

from minitransformer.data.text import clean, side_by_side
from minitransformer.errors import UserError

log = logging.getLogger(__name__)

TOKENISERS = ("13a", "intl", "zh", "char", "none")

_HAN = re.compile("[\u3400-\u9fff]")
_OTHER_UNSPACED = re.compile(
    "[\u3040-\u30ff\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]"
)  # kana, Thai and others


class Score(NamedTuple):
    bleu: float
    signature: str  # two scores can be compared only if these are equal
    details: str


def bleu(hypotheses: Sequence[str], references: Sequence[str], tokenise: str | None = None) -> Score:
    """The corpus score of plain, detokenised text. The tokeniser is 13a, unless the script has no spaces."""
    from sacrebleu.metrics.bleu import BLEU

    outputs, wanted = scorable_lines(hypotheses, references)
    if tokenise not in (None, *TOKENISERS):
        raise UserError(f"there is no tokeniser {tokenise!r}: choose from {', '.join(TOKENISERS)}")

    suitable = _suitable_tokeniser(wanted)
    if suitable != "13a" and tokenise not in ("zh", "char"):
        action = "the score will be too low: use" if tokenise else "it is scored with"
        log.warning(f"the reference is written without spaces, so {action} --tokenize {suitable}")
    metric = BLEU(tokenize=tokenise or suitable, force=True)
    result = metric.corpus_score(outputs, [wanted])
    if result.totals[-1] == 0:
        log.warning("no line of the output has four words, so BLEU is 0 however good it is")
    return Score(result.score, str(metric.get_signature()), str(result).split(" ", 3)[3])


def scorable_lines(hypotheses: Sequence[str], references: Sequence[str]) -> tuple[list[str], list[str]]:
    """Both texts, cleaned. What cannot be scored is refused, and what would mislead gets a warning."""
    names = "the output", "the reference"
    pairs = list(side_by_side(map(clean, hypotheses), map(clean, references), names))
    outputs, wanted = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
    if not any(wanted):
        raise UserError("the reference is empty: give one translation a line")
    for name, lines in zip(names, (outputs, wanted), strict=True):
        _warn_about_tokens(name, lines)
    return outputs, wanted


def _suitable_tokeniser(references: list[str]) -> str:
    text = "".join(references)
    han, other = len(_HAN.findall(text)), len(_OTHER_UNSPACED.findall(text))
    if han + other < len(text) / 5:
        return "13a"
    return "zh" if other < han / 10 else "char"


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
