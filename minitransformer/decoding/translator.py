"""Text in, text out."""

import functools
import itertools
import logging
import re
from collections.abc import Iterable

import numpy as np

from minitransformer import storage
from minitransformer.data import Vocabulary
from minitransformer.decoding.batches import Ids, by_length, check_search, padded, search_all
from minitransformer.decoding.beam import beam_search
from minitransformer.decoding.stepping import first_state, next_token
from minitransformer.errors import UserError
from minitransformer.model import Transformer
from minitransformer.model.files import load_model
from minitransformer.symbols import MAX_SENTENCE_TOKENS

log = logging.getLogger(__name__)

EXTRA_TOKENS = 50  # an output may be this much longer than its input (section 6.1)
MAX_LINE_TOKENS = 20_000

# A full stop after a word, but not after "Dr" or an initial.
_SENTENCE_BREAK = re.compile(r"(?:\w{4}\.|\b[a-z]{2,3}\.|\w[!?])[\"”’»)]?\s+[\"„“«(¿¡]?(\w)|[。！？।]\s*(\w)")


def load(path: storage.PathLike, device: str = "cpu", precision: str = "auto") -> "Translator":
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
        cache: bool = True,
        warn: bool = True,
        first_line: int = 1,
        progress: bool = False,
        threads: int | None = None,
    ) -> list[str]:
        """One translation for each sentence, in order. Warnings number the sentences from `first_line`."""
        if isinstance(sentences, str):
            raise TypeError('translate takes a list of sentences: translate(["A dog runs."])')
        check_search(beam, alpha, batch_size, threads)
        lines = list(sentences)
        if warn:
            _warn_about_paragraphs(lines, first_line)
        parts = [self._parts(line, number, warn) for number, line in enumerate(lines, first_line)]

        batches = by_length(itertools.chain(*parts), batch_size, lambda ids: beam * (len(ids) + EXTRA_TOKENS))
        search = functools.partial(self._search, beam=beam, alpha=alpha, cache=cache)
        found = search_all(self.model, search, batches, threads, progress)
        return [" ".join(filter(None, map(found.get, line))) for line in parts]

    def _search(self, batch: list[Ids], beam: int, alpha: float, cache: bool) -> list[str]:
        # From each sentence's own length, so that the others in its batch make no difference.
        limits = [min(len(ids) + EXTRA_TOKENS, self._positions) for ids in batch]
        step, state = functools.partial(next_token, self.model), first_state(self.model, padded(batch), cache)
        results = beam_search(step, state, limits, beam, alpha)
        if not all(results):
            raise not_finite(self.model)
        return [self.vocabulary.decode(hypotheses[0].tokens) for hypotheses in results]

    def _parts(self, line: str, number: int, warn: bool) -> list[Ids]:
        """A line's ids: no part for an empty line, and several for one that is too long."""
        ids = self.vocabulary.encode(line)
        most = max(1, min(MAX_SENTENCE_TOKENS, self._positions - 1))
        if len(ids) > MAX_LINE_TOKENS:
            raise UserError(
                f"line {number} has {len(ids)} tokens, over the limit of {MAX_LINE_TOKENS}: "
                "give one sentence a line"
            )
        if len(ids) > most and warn:
            log.warning(
                f"line {number} has {len(ids)} tokens, so it is translated in parts of at most {most}: "
                "give one sentence a line for a better result"
            )
        parts = []
        while len(ids) > most:
            cut = _best_cut(self.vocabulary.pieces(ids[: most + 1]))
            parts.append(tuple(ids[:cut]))
            ids = ids[cut:]
        return [*parts, tuple(ids)] if ids else parts


def not_finite(model: Transformer) -> UserError:
    in_fp16 = model.device.precision == "fp16"
    cure = "try the precision fp32" if in_fp16 else "train it again with a lower lr_scale"
    return UserError(f"this model's output is not finite: {cure}")


def _best_cut(pieces: list[str]) -> int:
    """After the last sentence if there is one, or else before the last word."""
    word_starts = [place for place, piece in enumerate(pieces) if place and piece.startswith("▁")]
    sentence_starts = [place for place in word_starts if pieces[place - 1][-1] in ".!?"]
    return (sentence_starts or word_starts or [len(pieces) - 1])[-1]


def _warn_about_paragraphs(lines: list[str], first_line: int) -> None:
    def has_several(line: str) -> bool:
        starts = [match[1] or match[2] for match in _SENTENCE_BREAK.finditer(line)]
        return len(starts) > 1 or any(not start.islower() and not start.isdigit() for start in starts)

    if numbers := [number for number, line in enumerate(lines, first_line) if has_several(line)]:
        others = f" (and {len(numbers) - 1} more)" if len(numbers) > 1 else ""
        log.warning(
            f"line {numbers[0]}{others} seems to hold several sentences. A model trained on single ones "
            "may leave some out: give one sentence a line"
        )
