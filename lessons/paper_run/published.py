"""What others' runs of base on WMT English-German had reached by a step. docs/wmt14.md has the sources."""

from minitransformer import tasks
from minitransformer.data import Corpus
from minitransformer.model import Config, Model

# The only early figures that we know of. Their owner found them too low, so they are a floor and not a goal.
WEAK_RUN_BLEU = {5_000: 15.9, 10_000: 18.9, 15_000: 19.6, 20_000: 19.8, 30_000: 20.7, 45_000: 20.9}
MARGIN = 4  # for a sample, greedy search, and another test set and tokeniser
_SAME = "layers", "encoder_layers", "decoder_layers", "d_model", "d_ff", "batch_tokens", "warmup"


class Translation(tasks.Translation):
    """The library's task, with more to show. Under the same name, `minitransformer train` resumes it."""

    def validate(self, model: Model, valid: tasks.Validation) -> dict[str, float]:
        scores = super().validate(model, valid)
        valid.lines[:0] = beside_published(self.data, self.config, valid.step, scores)
        return scores


def beside_published(corpus: Corpus, config: Config, step: int, scores: dict[str, float]) -> list[str]:
    """Lines to show under a validation's scores. There are none for any other data or model."""
    base = Config.preset("base")
    is_base = all(getattr(config, key) == getattr(base, key) for key in _SAME)
    if not ("bleu" in scores and is_base and corpus.name == "wmt14" and corpus.languages == ("en", "de")):
        return []
    then = max((known for known in WEAK_RUN_BLEU if known <= step), default=min(WEAK_RUN_BLEU))
    lines = [
        f"published: BLEU {WEAK_RUN_BLEU[then]} at step {then:,} in a weak run (THUMT's issue 71); "
        "BLEU 25.8 and perplexity 4.92 at 100,000 in the paper"
    ]
    if then <= step and scores["bleu"] < WEAK_RUN_BLEU[then] - MARGIN:
        lines.append(
            "THIS RUN IS FAR BEHIND THAT. Read its translations and its data before you pay for more"
        )
    return lines
