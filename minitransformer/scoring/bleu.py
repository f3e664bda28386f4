"""BLEU and chrF, by sacreBLEU (Post, 2018)."""

import importlib.util
import itertools
import logging
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import regex

from autograd import Array
from minitransformer.data import Corpus
from minitransformer.data.text import clean, is_changed_by_cleaning, side_by_side
from minitransformer.system.errors import UserError

log = logging.getLogger(__name__)

TOKENISERS = ("13a", "intl", "zh", "ja-mecab", "char", "none")

NORMALISED = "|norm:nfc"  # added to a signature if Unicode normalisation changed the text

# Letters between which Unicode lets a line break, as it does in scripts that put no spaces between words.
# Korean has spaces, but joins its particles to the words.
_UNSPACED = regex.compile(r"[\p{L}\p{M}](?<=[\p{lb=ID}\p{lb=CJ}\p{lb=SA}\p{Hangul}])")
_HAN, _KANA = regex.compile(r"\p{Han}"), regex.compile(r"[\p{Hiragana}\p{Katakana}]")


class Score(NamedTuple):
    bleu: float
    signature: str  # two scores can be compared only if these are equal
    details: str

    def of_split(self, corpus: Corpus, split: str) -> "Score":
        return self._replace(signature=signature_on(self.signature, corpus, split))


def signature_on(signature: str, corpus: Corpus, split: str) -> str:
    """The signature of a score on a corpus's split, whose references `prepare` may have normalised."""
    if split in corpus.index.get("normalised", []):
        return signature.removesuffix(NORMALISED) + NORMALISED
    return signature


def bleu(hypotheses: Sequence[str], references: Sequence[str], tokenise: str | None = None) -> Score:
    """The corpus score of plain, detokenised text. The tokeniser is 13a, where spaces mark the words."""
    (outputs,), wanted, mark = scorable_lines([hypotheses], [references])
    metric = checked_metrics(wanted, tokenise)["bleu"]
    return summary(metric, metric.counts(outputs), mark)


class Metric:
    """A sacreBLEU metric, fed a line at a time, since its n-grams for a whole text would fill gigabytes."""

    def __init__(self, metric: Any, references: Sequence[Sequence[str]]) -> None:
        self._metric = metric
        # A blank line is a missing reference. As a reference of length 0, it would undo the brevity penalty.
        self._references = [[one for one in line if one] or [""] for line in zip(*references, strict=True)]

    def counts(self, outputs: Sequence[str]) -> Array:
        """(lines, kinds): the n-grams and matches of each line. A score depends only on their sums."""
        rows = (
            self._metric._extract_corpus_statistics([output], [[one] for one in wanted])[0]
            for output, wanted in zip(outputs, self._references, strict=True)
        )
        return np.fromiter(itertools.chain.from_iterable(rows), int).reshape(len(outputs), -1)

    def result(self, sums: Array) -> Any:
        return self._metric._compute_score_from_stats(sums.tolist())

    def score(self, outputs: Sequence[str]) -> float:
        return self.result(self.counts(outputs).sum(0)).score

    @property
    def signature(self) -> str:
        number, *others = set(map(len, self._references))
        self._metric.num_refs = -1 if others else number  # it prints -1 as "var"
        return str(self._metric.get_signature())


def summary(metric: Metric, counts: Array, mark: str) -> Score:
    result = metric.result(counts.sum(0))
    if result.totals[-1] == 0:
        log.warning("no line of the output has four words, so BLEU is 0 however good it is")
    return Score(result.score, metric.signature + mark, str(result).split(" ", 3)[3])


def quiet_metrics(*references: list[str], tokenise: str | None = None) -> dict[str, Metric]:
    from sacrebleu.metrics.bleu import BLEU
    from sacrebleu.metrics.chrf import CHRF

    tokenise = tokenise or _installed(_suitable_tokeniser(references[0]))
    bleu = BLEU(tokenize=tokenise, force=True)
    return {"bleu": Metric(bleu, references), "chrf": Metric(CHRF(), references)}


def checked_metrics(references: list[list[str]], tokenise: str | None) -> dict[str, Metric]:
    if tokenise not in (None, *TOKENISERS):
        raise UserError(f"there is no tokeniser {tokenise!r}: choose from {', '.join(TOKENISERS)}")
    needs_mecab = "the usual tokeniser for Japanese needs MeCab: run `pip install 'sacrebleu[ja]'`"
    if tokenise and tokenise != _installed(tokenise):
        raise UserError(needs_mecab)
    suitable = _suitable_tokeniser(references[0])
    if suitable != "13a" and tokenise not in ("zh", "ja-mecab", "char"):
        action = "the score will be too low: use" if tokenise else "it is scored with"
        note = f" ({needs_mecab})" * (suitable != _installed(suitable))
        log.warning(
            f"spaces do not mark the reference's words, so {action} --tokenize {_installed(suitable)}{note}"
        )
    return quiet_metrics(*references, tokenise=tokenise)


def scorable_lines(
    systems: Sequence[Sequence[str]], references: Sequence[Sequence[str]]
) -> tuple[list[list[str]], list[list[str]], str]:
    """The outputs and references, checked and cleaned, and the suffix that cleaning adds to a signature."""
    numbered = [f"reference {number + 1}" for number in range(len(references))]
    names = ["the output", "the other output"][: len(systems)]
    names += ["the reference"] if len(references) == 1 else numbered
    given = [_lines(*text) for text in zip(names, (*systems, *references), strict=True)]
    texts = aligned([list(map(clean, lines)) for lines in given], names)
    for name, lines in zip(names, texts, strict=True):
        if "reference" in name and not any(lines):
            raise UserError(f"{name} is empty: give one translation a line")
        _warn_about_tokens(name, lines)
    mark = NORMALISED * any(is_changed_by_cleaning(line) for lines in given for line in lines)
    return texts[: len(systems)], texts[len(systems) :], mark


def aligned(texts: Sequence[list[str]], names: Sequence[str]) -> list[list[str]]:
    """The texts, cut to the same length. They may differ only by blank lines at the end."""
    shortest = min(range(len(texts)), key=lambda n: len(texts[n]))
    for pair in map(sorted, ((n, shortest) for n in range(len(texts)))):
        list(side_by_side(texts[pair[0]], texts[pair[1]], (names[pair[0]], names[pair[1]])))
    return [lines[: len(texts[shortest])] for lines in texts]


def _lines(name: str, text: Sequence[str]) -> list[str]:
    lines = list(text)
    if isinstance(text, str) or not all(isinstance(line, str) for line in lines):
        raise UserError(f'{name} must be a list of lines, as in bleu(["A dog runs."], ["A dog is running."])')
    return lines


def _suitable_tokeniser(references: list[str]) -> str:
    references = references[:: 1 + sum(map(len, references)) // 1_000_000]  # a sample will do
    text = "".join(references)
    words, cased = text.count(" ") + len(references), sum(map(str.islower, text)) > len(text) / 5
    unspaced, han = len(_UNSPACED.findall(text)), len(_HAN.findall(text))
    has_few_spaces = len(text) > 20 * words or (
        text.count(" ") < len(text) / 25 and not cased and not text.isascii()
    )
    if unspaced < len(text) / 5 and not has_few_spaces:
        return "13a"
    if len(_KANA.findall(text)) > unspaced / 10:
        return "ja-mecab"
    return "zh" if han > 0.9 * unspaced and han >= len(text) / 5 else "char"


def _installed(tokeniser: str) -> str:
    has_mecab = all(map(importlib.util.find_spec, ("MeCab", "ipadic")))
    return "char" if tokeniser == "ja-mecab" and not has_mecab else tokeniser


def _warn_about_tokens(name: str, lines: list[str]) -> None:
    if marked := sum(bool(re.search(r"▁|@@ |\S@@$", line)) for line in lines):
        log.warning(
            f"{name} still holds subword marks (▁ or @@) on {marked} of its lines, "
            "so the score will be wrong: join the pieces into words first"
        )
    elif sum(line.endswith(" .") for line in lines) > len(lines) / 2:
        log.warning(f"{name} looks tokenised, so the score will not compare with others: detokenise it first")
