"""How good a model in training is: its loss on the valid split, and the scores of its translations."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from autograd import Array
from minitransformer.data import Corpus
from minitransformer.data.batching import gather, plan_epoch
from minitransformer.data.vocabulary import LONGEST_SAMPLE
from minitransformer.decoding import Translator
from minitransformer.scoring.bleu import quiet_metrics
from minitransformer.training.progress import add_totals
from minitransformer.training.workers import Abandoned, Workers

Merit = tuple[float, float]  # the second counts only in a tie

BATCH_TOKENS = 32_000
SHARE_TRANSLATED = 0.015  # of the tokens that are trained on. Translating one costs about as much
FEWEST, MOST = 20, 1000  # sentences in a sample


def has_valid(corpus: Corpus) -> bool:
    return "valid" in corpus.pairs and len(corpus.split("valid")) > 0


def translates(corpus: Corpus) -> bool:
    """As against parsing, or predicting text."""
    return corpus.has_source and not corpus.vocabulary.is_for_trees


def validation_losses(corpus: Corpus, workers: Workers) -> dict[str, float]:
    split, group = corpus.split("valid"), workers.group
    plan = plan_epoch(split, BATCH_TOKENS, seed=0, epoch=0)
    totals = add_totals([workers.measure(gather(split, rows[group.rank :: group.size])) for rows in plan])
    unsmoothed = totals.unsmoothed / totals.tokens
    return {
        "valid_loss": totals.smoothed / totals.tokens,
        "valid_unsmoothed_loss": unsmoothed,
        "valid_perplexity": math.exp(min(unsmoothed, 700)),
    }


def merit(scores: Mapping[str, float]) -> Merit:
    """What the best model has most of. A translator's loss turns upward while its chrF still rises."""
    return scores.get("valid_chrf", 0), -scores["valid_perplexity"]


def measure_merit(corpus: Corpus, workers: Workers, size: int) -> Merit:
    return merit(validation_losses(corpus, workers) | validation_scores(corpus, workers, size)[0])


def sample_size(corpus: Corpus, trained_tokens: float) -> int:
    """The sentences that it is affordable to translate, for this much training."""
    affordable = SHARE_TRANSLATED * trained_tokens / corpus.split("valid").target.lengths().mean()
    return min(max(FEWEST, int(affordable)), MOST)


def sample(corpus: Corpus, size: int) -> tuple[list[str], list[str]]:
    """Sources and references, from all parts of the split."""
    pairs = [pair for pair in zip(*corpus.text("valid"), strict=True) if len(pair[0]) <= LONGEST_SAMPLE]
    rows = np.linspace(0, len(pairs) - 1, min(size, len(pairs))).astype(int)
    return [pairs[row][0] for row in rows], [pairs[row][1] for row in rows]


def validation_scores(corpus: Corpus, workers: Workers, size: int) -> tuple[dict[str, float], list[str]]:
    """By greedy search, which the ranks share. Also two of the translations, to show."""
    (sources, references), group = sample(corpus, size), workers.group
    if not sources or not translates(corpus):
        return {}, []

    class Cancellable(Translator):
        def _step(self, state: Any, last_tokens: Array) -> tuple[Array, Any]:
            if workers.cancel.is_set():
                raise Abandoned
            return super()._step(state, last_tokens)

    ours, translator = None, Cancellable(workers.model, corpus.vocabulary)
    with suppress(Abandoned):
        shard, threads = sources[group.rank :: group.size], workers.threads
        ours = translator.translate(shard, 1, split=False, warn=False, threads=threads)
    outputs = list(sources)
    for rank, theirs in enumerate(group.all_gather(ours)):
        if theirs is None:
            raise Abandoned
        outputs[rank :: group.size] = theirs
    metrics = quiet_metrics(references).items()
    scores = {f"valid_{name}": metric.score(outputs) for name, metric in metrics}
    shown = sorted({len(sources) // 3, 2 * len(sources) // 3})
    return scores, [f"    {sources[row][:150]}\n    -> {outputs[row][:150]}" for row in shown]
