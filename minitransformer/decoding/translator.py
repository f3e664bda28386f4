"""Text in, text out."""

import functools
import itertools
import logging
from collections.abc import Iterable

import numpy as np

from minitransformer.data import Vocabulary
from minitransformer.data.languages import base
from minitransformer.data.symbols import END, MAX_SENTENCE_TOKENS
from minitransformer.data.text import clean
from minitransformer.decoding.batches import Ids, by_length, check_search, padded, search_all
from minitransformer.decoding.beam import beam_search
from minitransformer.decoding.sentences import join_sentences, split_sentences
from minitransformer.decoding.stepping import first_state, next_token
from minitransformer.model import Transformer
from minitransformer.model.files import load_model
from minitransformer.system.errors import UserError
from minitransformer.system.outputs import PathLike

log = logging.getLogger(__name__)

MAX_LINE_TOKENS = 20_000


def load(path: PathLike, device: str = "cpu", precision: str = "auto") -> "Translator":
    """Open a model's folder, or a run's."""
    model, vocabulary = load_model(path, device, precision)
    if vocabulary.is_for_trees:
        log.warning(
            f"{path} is a parser, so it gives moves, not text: for trees, use `minitransformer parse`"
        )
    return Translator(model, vocabulary)


class Translator:
    def __init__(self, model: Transformer, vocabulary: Vocabulary) -> None:
        self.model, self.vocabulary = model, vocabulary
        config = model.config
        self._positions = config.max_positions if config.positions == "learned" else np.iinfo(np.int32).max

    def translate(
        self,
        sentences: Iterable[str],
        beam: int = 4,
        alpha: float = 0.6,
        batch_size: int = 64,
        *,
        split: bool = True,
        cache: bool = True,
        warn: bool = True,
        first_line: int = 1,
        progress: bool = False,
        threads: int | None = None,
    ) -> list[str]:
        """One line for each line, in order. Warnings number the lines from `first_line`.

        A line is translated sentence by sentence. For a score, the field keeps it whole: `split=False`.
        """
        if isinstance(sentences, str):
            raise TypeError('translate takes a list of sentences: translate(["A dog runs."])')
        check_search(beam, alpha, batch_size, threads)
        lines = [self._parts(line, number, split, warn) for number, line in enumerate(sentences, first_line)]

        batches = by_length(itertools.chain(*lines), batch_size, lambda ids: beam * self._limit(ids))
        search = functools.partial(self._search, beam=beam, alpha=alpha, cache=cache)
        found = search_all(self.model, search, batches, threads, progress)
        cut = [n for n, parts in enumerate(lines, first_line) if any(found[ids][-1] != END for ids in parts)]
        if cut and warn:
            log.warning(
                f"the output of line{'s' * (len(cut) > 1)} {_as_ranges(cut)} reached the cap on its "
                "length, and is cut short. A model that runs on like this usually needs more training"
            )
        return [join_sentences([self.vocabulary.decode(found[ids]) for ids in parts]) for parts in lines]

    def check(self, lines: Iterable[str]) -> None:
        """Raise now what `translate` would raise later."""
        for number, line in enumerate(lines, 1):
            if len(line) > MAX_LINE_TOKENS // 10:  # a shorter one cannot be over the limit
                self._parts(line, number, split=False, warn=False)

    def _limit(self, ids: Ids) -> int:
        """From the sentence's own length, so that the others in its batch make no difference."""
        return min(self.model.trained_on.longest_output(len(ids)), self._positions)

    def _search(self, batch: list[Ids], beam: int, alpha: float, cache: bool) -> list[list[int]]:
        step, state = functools.partial(next_token, self.model), first_state(self.model, padded(batch), cache)
        results = beam_search(step, state, list(map(self._limit, batch)), beam, alpha)
        if not all(results):
            raise not_finite(self.model)
        return [hypotheses[0].tokens for hypotheses in results]

    def _parts(self, line: str, number: int, split: bool, warn: bool) -> list[Ids]:
        """The ids of a line's sentences. One that is too long has several parts. An empty line has none."""
        languages = self.model.trained_on.languages or ("en",)
        texts = split_sentences(clean(line), base(languages[0])) if split else [line]
        sentences = list(map(self.vocabulary.encode, texts))
        most = max(1, min(MAX_SENTENCE_TOKENS, self._positions - 1))
        if (tokens := sum(map(len, sentences))) > MAX_LINE_TOKENS:
            raise UserError(
                f"line {number} has {tokens} tokens, over the limit of {MAX_LINE_TOKENS}: break it into lines"
            )
        if (longest := max(map(len, sentences))) > most and warn:
            log.warning(
                f"line {number} has {longest} tokens in one sentence, so it is translated in parts of at "
                f"most {most}: end it sooner for a better result"
            )
        parts = []
        for ids in sentences:
            while len(ids) > most:
                cut = _best_cut(self.vocabulary.pieces(ids[: most + 1]))
                parts.append(tuple(ids[:cut]))
                ids = ids[cut:]
            parts += [tuple(ids)] if ids else []
        return parts


def not_finite(model: Transformer) -> UserError:
    in_fp16 = model.device.precision == "fp16"
    cure = "try the precision fp32" if in_fp16 else "train it again with a lower lr_scale"
    return UserError(f"this model's output is not finite: {cure}")


def _best_cut(pieces: list[str]) -> int:
    """After the last sentence if there is one, or else before the last word."""
    word_starts = [place for place, piece in enumerate(pieces) if place and piece.startswith("▁")]
    sentence_starts = [place for place in word_starts if pieces[place - 1][-1] in ".!?"]
    return (sentence_starts or word_starts or [len(pieces) - 1])[-1]


def _as_ranges(numbers: list[int]) -> str:
    """Such as 3, 7-9."""
    runs = (
        [n for _, n in run] for _, run in itertools.groupby(enumerate(numbers), lambda one: one[1] - one[0])
    )
    return ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)
