"""Text in, text out."""

import copy
import heapq
import itertools
import logging
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from minitransformer.data import Vocabulary
from minitransformer.data.languages import Languages, base
from minitransformer.data.text import clean
from minitransformer.decoding.batches import BATCH_SIZE, Ids, by_length, search_all
from minitransformer.decoding.beam import Hypothesis, length_penalty
from minitransformer.decoding.likelihood import Likelihood, likelihoods, most_tokens
from minitransformer.decoding.sampling import check_sampling, collect, draws
from minitransformer.decoding.searcher import (
    MAX_LINE_TOKENS,
    Searcher,
    check_length,
    check_search,
    in_parts,
    not_finite,
)
from minitransformer.decoding.sentences import join_sentences, split_sentences
from minitransformer.model import Model
from minitransformer.system.errors import UserError

log = logging.getLogger(__name__)

T5_PAIRS = ("en", "de"), ("en", "fr"), ("en", "ro")


def set_languages(model: Model, vocabulary: Vocabulary, languages: Languages | None) -> None:
    prefix = vocabulary.encode(model.instruction(languages)) if languages else []
    model.trained_on = replace(model.trained_on, languages=languages, prefix=tuple(prefix))


class Translation(NamedTuple):
    """The numbers of a line with several sentences are their sums."""

    text: str
    score: float  # the log-probability over the length penalty
    log_probability: float
    tokens: int  # with the end symbol


class Translator(Searcher):
    def __init__(self, model: Model, vocabulary: Vocabulary) -> None:
        ours, theirs = model.config.symbols, vocabulary.symbols
        if (ours.pad, ours.end) != (theirs.pad, theirs.end):
            raise UserError("this model was made for other ids: give its Config symbols=vocabulary.symbols")
        super().__init__(model)
        self.vocabulary = vocabulary
        self.takes_any_pair = False  # True for a published T5, until it is told its languages

    def use_languages(self, languages: Languages | None, named_by: object) -> None:
        """Name the text's languages. A published T5 follows them, and any other must have learned them."""
        if languages is None:
            return
        theirs, ours = tuple(map(base, languages)), tuple(map(base, self.model.trained_on.languages or ()))
        if self.takes_any_pair:
            self.takes_any_pair = False
            set_languages(self.model, self.vocabulary, languages)
            if theirs not in T5_PAIRS:
                log.warning(f"T5 was taught en-de, en-fr and en-ro, so expect little of {'-'.join(theirs)}")
        elif ours and ours != theirs:
            raise UserError(
                f"this model translates only {'-'.join(ours)}, and {named_by} is {'-'.join(theirs)}: "
                "choose a model and a text of the same languages"
            )

    def require_languages(self) -> None:
        """Call this before scoring, since a score in the wrong language looks like any other."""
        if self.takes_any_pair:
            raise UserError(
                "T5 must be told the languages of what it scores: add --pair, as in --pair en-fr "
                "(in Python, give `load` pair=)"
            )

    def as_prompted(self, ids: list[int]) -> tuple[Model, Ids]:
        """The model and its source for a prompt. A T5 with no languages reads the prompt as it is."""
        model = self.model
        if self.takes_any_pair:
            model = copy.copy(model)
            model.trained_on = replace(model.trained_on, prefix=())
        return model, _without_instruction(tuple(ids), model)

    def translate(
        self,
        sentences: Iterable[str],
        beam: int = 4,
        alpha: float | None = None,
        batch_size: int = BATCH_SIZE,
        *,
        split: bool = True,
        cache: bool = True,
        warn: bool = True,
        first_line: int = 1,
        progress: bool = False,
        threads: int | None = None,
    ) -> list[str]:
        """One line for each line, in order: the first of `n_best`."""
        found = self.n_best(
            sentences, 1, beam, alpha, batch_size,
            split=split, cache=cache, warn=warn, first_line=first_line, progress=progress, threads=threads,
        )  # fmt: skip
        return [best.text for best, *_ in found]

    def n_best(
        self,
        sentences: Iterable[str],
        n: int,
        beam: int = 4,
        alpha: float | None = None,
        batch_size: int = BATCH_SIZE,
        *,
        split: bool = True,
        cache: bool = True,
        warn: bool = True,
        first_line: int = 1,
        progress: bool = False,
        threads: int | None = None,
    ) -> list[list[Translation]]:
        """Up to n different translations of each line, best first. The beam is widened to n.

        A line is translated sentence by sentence. For a score, the field keeps it whole: `split=False`.
        `alpha` is by default the model's own. Warnings number the lines from `first_line`.
        """
        check_search(beam, alpha, batch_size, threads, n)
        alpha = self.model.trained_on.alpha if alpha is None else alpha
        lines = self._lines(sentences, first_line, split, warn)
        found = self.search_all(
            itertools.chain(*lines), max(beam, n), alpha, batch_size, threads, progress, cache
        )
        if warn:
            self._warn_of_faults([[found[ids][0] for ids in parts] for parts in lines], first_line)

        def best(parts: list[Ids]) -> list[Translation]:
            choices: list[list[Hypothesis]] = [[]]
            for ids in parts:  # a beam search over the sentences of the line
                longer = ([*start, one] for start in choices for one in found[ids])
                choices = heapq.nlargest(max(beam, n), longer, lambda line: sum(one.score for one in line))
            different: dict[str, Translation] = {}  # two sequences of subwords may spell one text
            for choice in choices:
                if len(different) < n:
                    different.setdefault((one := self._joined(choice, alpha)).text, one)
            return list(different.values())

        return list(map(best, lines))

    def sample(
        self,
        sentences: Iterable[str],
        n: int = 1,
        seed: int = 0,
        temperature: float = 1.0,
        top_k: int = 10,
        batch_size: int = BATCH_SIZE,
        *,
        split: bool = True,
        first_line: int = 1,
        progress: bool = False,
        threads: int | None = None,
    ) -> list[list[Translation]]:
        """n random translations of each line, likeliest first. The seed and a line's number decide them.

        Label smoothing gives a tenth of every draw to nonsense. `top_k` rules that out, unless it is 0.
        """
        check_search(1, 0, batch_size, threads, n)
        check_sampling(seed, temperature, top_k)
        lines = [
            [[(ids, (seed, number, draw, part)) for part, ids in enumerate(parts)] for draw in range(n)]
            for number, parts in enumerate(self._lines(sentences, first_line, split, True), first_line)
        ]

        def draw(jobs: list[tuple[Ids, Any]]) -> list[Hypothesis]:
            batch, seeds = map(list, zip(*jobs, strict=True))
            start = self._step, self._first_state(batch), list(map(self._limit, batch)), seeds
            drawn = collect(
                draws(*start, self.symbols.start, self.symbols.ends, temperature, top_k), len(batch)
            )
            if not all(math.isfinite(one.score) for one in drawn):
                raise not_finite(self.model)
            return drawn

        jobs = (job for line in lines for parts in line for job in parts)
        batches = by_length(jobs, batch_size, lambda job: self._limit(job[0]))
        found = search_all(self.model, draw, batches, threads, progress)
        self._warn_of_faults([[found[job] for parts in line for job in parts] for line in lines], first_line)
        joined = ([self._joined([found[job] for job in parts], 0) for parts in line] for line in lines)
        return [sorted(line, key=lambda one: -one.score) for line in joined]

    def score_pairs(
        self, pairs: Iterable[tuple[str, str]], *, progress: bool = False, threads: int | None = None
    ) -> list[Likelihood]:
        """How likely the model finds each target, given its source."""
        self.require_languages()
        pairs = list(pairs)
        if any(isinstance(pair, str) for pair in pairs):
            raise TypeError('score_pairs takes a list of pairs: score_pairs([("A dog.", "Ein Hund.")])')
        encoded = [
            (self._source_ids(source), tuple(self.vocabulary.encode(target))) for source, target in pairs
        ]
        return likelihoods(self.model, encoded, threads, progress)

    def check(self, lines: Iterable[str]) -> None:
        """Raise now what `translate` would raise later."""
        for number, line in enumerate(lines, 1):
            self._check_length(line, number)

    def _check_length(self, line: str, number: int) -> None:
        if len(line) > MAX_LINE_TOKENS // 10:  # a shorter one cannot be over the limit
            check_length(len(self.vocabulary.encode(line)), "tokens", number)

    def _source_ids(self, text: str) -> Ids:
        return _without_instruction(tuple(self.vocabulary.encode(text)), self.model)

    def _limit(self, ids: Ids) -> int:
        return min(self.model.trained_on.longest_output(len(ids)), self.model.context_length)

    def _joined(self, parts: list[Hypothesis], alpha: float) -> Translation:
        return Translation(
            join_sentences([self.vocabulary.decode(one.tokens) for one in parts]),
            math.fsum(one.score for one in parts),
            math.fsum(one.score * length_penalty(len(one.tokens), alpha) for one in parts),
            sum(len(one.tokens) for one in parts),
        )

    def _lines(self, sentences: Iterable[str], first_line: int, split: bool, warn: bool) -> list[list[Ids]]:
        if isinstance(sentences, str):
            raise TypeError('translate takes a list of sentences: translate(["A dog runs."])')
        return [self._parts(line, number, split, warn) for number, line in enumerate(sentences, first_line)]

    def _parts(self, line: str, number: int, split: bool, warn: bool) -> list[Ids]:
        """The ids of a line's sentences. One that is too long has several parts. An empty line has none."""
        self._check_length(line, number)
        languages = self.model.trained_on.languages or ("en",)
        texts = split_sentences(clean(line), base(languages[0])) if split else [line]
        sentences = list(map(self._source_ids, texts))
        most = max(1, most_tokens(self.model))
        if (longest := max(map(len, sentences))) > most and warn:
            log.warning(
                f"line {number} has {longest} tokens in one sentence, so it is translated in parts of at "
                f"most {most}: end it sooner for a better result"
            )
        return [part for ids in sentences for part in in_parts(ids, most, self._best_cut)]

    def _best_cut(self, ids: Sequence[int]) -> int:
        """After the last sentence if there is one, or else before the last word."""
        pieces = self.vocabulary.pieces(ids)
        word_starts = [place for place, piece in enumerate(pieces) if place and piece.startswith("▁")]
        sentence_starts = [place for place in word_starts if pieces[place - 1][-1] in ".!?"]
        return (sentence_starts or word_starts or [len(pieces) - 1])[-1]

    def _warn_of_faults(self, lines: list[list[Hypothesis]], first_line: int) -> None:
        warn_of_unknowns([one.tokens for parts in lines for one in parts], self.vocabulary)
        numbered, ends = enumerate(lines, first_line), self.symbols.ends
        if cut := [n for n, parts in numbered if any(one.tokens[-1] not in ends for one in parts)]:
            log.warning(
                f"the output of line{'s' * (len(cut) > 1)} {_as_ranges(cut)} reached the cap on its "
                "length, and is cut short"
            )


def _without_instruction(ids: Ids, model: Model) -> Ids:
    """If the user has typed T5's instruction. The model adds it."""
    prefix = model.trained_on.prefix
    return ids[len(prefix) :] if ids[: len(prefix)] == prefix else ids


def warn_of_unknowns(outputs: list[list[int]], vocabulary: Vocabulary) -> None:
    if any(vocabulary.symbols.unknown in tokens for tokens in outputs):
        mark = vocabulary.decode([vocabulary.symbols.unknown])
        log.warning(
            f"{mark} stands for a character that this model's vocabulary lacks, so it cannot write it"
        )


def _as_ranges(numbers: list[int]) -> str:
    """Line numbers as text, such as "3, 7-9"."""
    runs = (
        [n for _, n in run] for _, run in itertools.groupby(enumerate(numbers), lambda one: one[1] - one[0])
    )
    return ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)
