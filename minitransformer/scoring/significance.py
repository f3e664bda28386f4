"""Scores with their uncertainty, and whether a gain may be luck, by the bootstrap (Koehn, 2004).

Another test set would give another score. Resampling this one's sentences, with replacement, shows by
how much. That covers the choice of test sentences only. noise.py covers the variation between seeds.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from autograd import Array
from minitransformer.scoring.bleu import Metric, checked_metrics, scorable_lines, summary
from minitransformer.system.errors import UserError

NAMES = {"bleu": "BLEU", "chrf": "chrF"}
RESAMPLES = 1000
SEED = 12345  # sacreBLEU's, so that we draw the sets that it would
LEVEL = 0.05


@dataclass
class Report:
    """Each dict has the keys "bleu" and "chrf". The last three are None unless two outputs are compared."""

    bleu: float
    chrf: float
    signature: str  # two scores can be compared only if these are equal
    chrf_signature: str
    details: str  # of BLEU
    interval: dict[str, tuple[float, float]]  # at 95% confidence
    resamples: int
    against: dict[str, float] | None = None  # the other output's scores
    p_value: dict[str, float] | None = None  # how often chance alone would give a gap this large
    verdict: str | None = None


def score(
    hypotheses: Sequence[str],
    *references: Sequence[str],
    against: Sequence[str] | None = None,
    tokenise: str | None = None,
) -> Report:
    """BLEU and chrF, by one or more lists of references. `against` is another output, for a paired test."""
    if not references:
        raise UserError("there is no reference: give at least one list of translations")
    systems, wanted, mark = scorable_lines(
        [hypotheses] if against is None else [hypotheses, against], references
    )
    metrics = checked_metrics(wanted, tokenise)
    scores, interval, p_value = {}, {}, {}
    for name, metric in metrics.items():
        counts = np.stack([metric.counts(lines) for lines in systems])  # (systems, lines, kinds)
        if name == "bleu":
            bleu = summary(metric, counts[0], mark)
        scores[name] = [metric.result(sums).score for sums in counts.sum(1)]
        drawn = _resampled_scores(metric, counts)
        interval[name] = _interval(scores[name][0], drawn[:, 0])
        p_value[name] = _p_value(scores[name][0] - scores[name][-1], drawn[:, 0] - drawn[:, -1])
    signatures = bleu.signature, metrics["chrf"].signature + mark
    report = Report(bleu.bleu, scores["chrf"][0], *signatures, bleu.details, interval, RESAMPLES)
    if against is not None:
        report.against, report.p_value = {name: scores[name][1] for name in NAMES}, p_value
        report.verdict = _verdict({name: scores[name][0] - scores[name][1] for name in NAMES}, p_value)
    return report


def _resampled_scores(metric: Metric, counts: Array) -> Array:
    """(RESAMPLES, systems). All systems are scored on the same sets, which makes the test a paired one."""
    rng, lines, counts = np.random.default_rng(SEED), counts.shape[1], counts.astype(float)
    times_drawn = (np.bincount(rng.choice(lines, lines), minlength=lines) for _ in range(RESAMPLES))
    return np.array([[metric.result(sums).score for sums in times @ counts] for times in times_drawn])


def _interval(score: float, drawn: Array) -> tuple[float, float]:
    """As wide as the middle 95% of the drawn scores, and centred on the real one."""
    middle = np.sort(drawn)[RESAMPLES // 40 : -RESAMPLES // 40]
    half = float(middle[-1] - middle[0]) / 2
    return max(0.0, score - half), min(100.0, score + half)


def _p_value(gap: float, drawn_gaps: Array) -> float:
    """How often the resampled gaps, once centred so that they show only chance, exceed the real gap."""
    luck = abs(drawn_gaps) - abs(drawn_gaps).mean()
    return (1 + int((luck > abs(gap)).sum())) / (1 + RESAMPLES) if gap else 1.0


def _verdict(gains: dict[str, float], p_values: dict[str, float]) -> str:
    def clause(name: str) -> str:
        gain, p = gains[name], p_values[name]
        if not gain:
            return f"{NAMES[name]} is the same for both"
        luck = "is unlikely to be luck" if p < LEVEL else "may be luck"
        return f"the {'gain' if gain > 0 else 'loss'} of {abs(gain):.2f} {NAMES[name]} {luck} (p = {p:.3f})"

    return f"On these sentences, {clause('bleu')}, and {clause('chrf')}."
