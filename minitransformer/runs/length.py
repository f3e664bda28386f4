"""Choose the length penalty on the valid split. With the paper's, a small model's output is too short."""

import logging
from dataclasses import replace
from pathlib import Path

from minitransformer.data import Corpus
from minitransformer.decoding import Translator
from minitransformer.decoding.beam import length_penalty
from minitransformer.model import Model
from minitransformer.runs import validation
from minitransformer.scoring.bleu import quiet_metrics
from minitransformer.stored.models import save_model

log = logging.getLogger(__name__)

ALPHAS = (0.6, 1.0, 1.4, 1.8, 2.2, 2.6, 0.0)  # in a tie, the first wins
FEWEST = 100  # sentences. On less, the choice would be luck
BEAM = 4


def best_alpha(translator: Translator, sources: list[str], references: list[str], threads: int) -> float:
    """By BLEU, since chrF favours length. Alpha only ranks what is found: one search will do."""
    found = translator.n_best(sources, BEAM, BEAM, alpha=1.4, split=False, warn=False, threads=threads)
    bleu = quiet_metrics(references)["bleu"]

    def score(alpha: float) -> float:
        winners = [
            max(line, key=lambda one: one.log_probability / length_penalty(one.tokens, alpha)).text
            for line in found
        ]
        return bleu.score(winners)

    return max(ALPHAS, key=score)


def store_alpha(folder: Path, model: Model, corpus: Corpus, trained_tokens: int, threads: int) -> None:
    """With one of a run's models, once the run has ended."""
    if not (validation.has_valid(corpus) and validation.translates(corpus)):
        return
    texts = validation.sample(corpus, validation.sample_size(corpus, trained_tokens / BEAM))
    if len(texts[0]) >= FEWEST:
        alpha = best_alpha(Translator(model, corpus.vocabulary), *texts, threads)
        model.trained_on = replace(model.trained_on, alpha=alpha)
        save_model(folder, model, corpus.vocabulary)
        log.info(f"{folder} translates with alpha {alpha}, the best on {len(texts[0])} valid sentences")
