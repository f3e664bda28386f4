"""Text in, text out."""

import itertools
import logging
from collections.abc import Iterable, Sequence

from minitransformer.data import Vocabulary
from minitransformer.data.languages import base
from minitransformer.data.symbols import END, MAX_SENTENCE_TOKENS
from minitransformer.data.text import clean
from minitransformer.decoding.batches import Ids
from minitransformer.decoding.searcher import MAX_LINE_TOKENS, Searcher, check_length, in_parts
from minitransformer.decoding.sentences import join_sentences, split_sentences
from minitransformer.model import Model
from minitransformer.model.files import ModelClass, load_model
from minitransformer.system.outputs import PathLike

log = logging.getLogger(__name__)


def load(
    path: PathLike, device: str = "cpu", precision: str = "auto", model: ModelClass = None
) -> "Translator":
    """Open a model's folder, or a run's."""
    loaded, vocabulary = load_model(path, device, precision, model)
    if vocabulary.is_for_trees:
        log.warning(
            f"{path} is a parser, so it gives moves, not text: for trees, use `minitransformer parse`"
        )
    return Translator(loaded, vocabulary)


class Translator(Searcher):
    def __init__(self, model: Model, vocabulary: Vocabulary) -> None:
        super().__init__(model)
        self.vocabulary = vocabulary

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
        lines = [self._parts(line, number, split, warn) for number, line in enumerate(sentences, first_line)]
        found = self._search_all(itertools.chain(*lines), beam, alpha, batch_size, threads, progress, cache)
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
        return min(self.model.trained_on.longest_output(len(ids)), self.model.most_positions)

    def _parts(self, line: str, number: int, split: bool, warn: bool) -> list[Ids]:
        """The ids of a line's sentences. One that is too long has several parts. An empty line has none."""
        languages = self.model.trained_on.languages or ("en",)
        texts = split_sentences(clean(line), base(languages[0])) if split else [line]
        sentences = list(map(self.vocabulary.encode, texts))
        most = max(1, min(MAX_SENTENCE_TOKENS, self.model.most_positions - 1))
        check_length(sum(map(len, sentences)), "tokens", number)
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


def _as_ranges(numbers: list[int]) -> str:
    """Such as 3, 7-9."""
    runs = (
        [n for _, n in run] for _, run in itertools.groupby(enumerate(numbers), lambda one: one[1] - one[0])
    )
    return ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)
