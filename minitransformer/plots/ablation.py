"""Table 3 as a picture: each row's perplexity, BLEU and parameters, with the paper's beside ours."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from matplotlib.axes import Axes

from minitransformer.plots.colours import FAINT, INK, RULE, colour
from minitransformer.plots.panels import quiet_frame
from minitransformer.plots.picture import Picture

_MEASURES = {"perplexity": "Perplexity", "bleu": "BLEU", "parameters": "Parameters, millions"}
_PAPER_TITLE = "The paper: base, 100,000 steps (big: 300,000)"


class Line(NamedTuple):
    group: str
    label: str
    measures: Mapping[str, Sequence[float]]  # one value for each seed


def plot_ablation(
    ours: Sequence[Line], papers: Sequence[Line], margins: Mapping[str, float | None], title: str
) -> Picture:
    """`margins` is the noise of each measure, which is drawn as a band around our baseline."""
    figure = Picture(figsize=(13, 1.7 + 0.27 * len(ours)), facecolor="white", layout="constrained")
    halves = figure.subfigures(1, 2, squeeze=False)[0]
    for side, (lines, heading) in enumerate([(ours, title), (papers, _PAPER_TITLE)]):
        halves[side].suptitle(heading, size=11, weight="bold", color=INK)
        panels = halves[side].subplots(1, 3, sharey=True)
        for axes, measure in zip(panels, _MEASURES, strict=True):
            _draw(axes, lines, measure, margins.get(measure) if lines is ours else None, colour(side))
        names = [line.label if line.label == line.group else f"{line.label} ({line.group})" for line in lines]
        panels[0].set_yticks(range(len(lines)), names, color=INK)
        panels[0].set_ylim(len(lines) - 0.5, -0.5)
    band = "The band is the noise of one run." if any(margins.values()) else "The noise is unknown."
    key = f"A dot is a run, and the line is the baseline. {band} Lower perplexity and higher BLEU are better."
    figure.supxlabel(key, size=9, color=FAINT)
    return figure


def _draw(axes: Axes, lines: Sequence[Line], measure: str, margin: float | None, shade: str) -> None:
    unit = 1e6 if measure == "parameters" else 1
    values = [[value / unit for value in line.measures[measure]] for line in lines]
    if measure == "parameters":
        axes.barh(range(len(lines)), [row[0] for row in values], 0.55, color=shade, alpha=0.6)
    else:
        for place, row in enumerate(values):
            axes.plot(row, [place] * len(row), "o", color=shade, markersize=5, alpha=0.85, zorder=3)
    if lines[0].group == "baseline":
        middle = fmean(values[0])
        axes.axvline(middle, color=INK, linewidth=0.8)
        if margin:
            axes.axvspan(middle - margin, middle + margin, color=shade, alpha=0.13, linewidth=0)
    for place in range(1, len(lines)):
        if lines[place].group != lines[place - 1].group:
            axes.axhline(place - 0.5, color=RULE, linewidth=0.8)
    axes.set_title(_MEASURES[measure], size=9.5, color=INK)
    axes.locator_params(axis="x", nbins=4)
    quiet_frame(axes)
    axes.grid(False, axis="y")
