"""Table 3 as a picture: a panel for each measure of an ablation, with the paper's results beside ours."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from matplotlib.axes import Axes

from minitransformer.plots.picture import Picture
from minitransformer.plots.style import FAINT, INK, RULE, colour, style_axes

_TITLES = {"perplexity": "Perplexity", "bleu": "BLEU", "chrf": "chrF", "parameters": "Parameters, millions"}
_HINTS = {"perplexity": "Lower perplexity is better.", "bleu": "Higher BLEU is better."}
_PAPER_TITLE = "The paper: base, 100,000 steps (big: 300,000)"


class Line(NamedTuple):
    group: str
    label: str
    measures: Mapping[str, Sequence[float]]  # by name, with one value for each seed


def plot_ablation(
    ours: Sequence[Line], papers: Sequence[Line], margins: Mapping[str, float | None], title: str
) -> Picture:
    """`papers` may be empty. `margins` is the noise of each measure, drawn as a band around our baseline."""
    sides = [(ours, title), (papers, _PAPER_TITLE)] if papers else [(ours, title)]
    measures = [dict.fromkeys(name for line in lines for name in line.measures) for lines, _ in sides]
    widths = [max(6.5, 2 + 1.5 * len(names)) for names in measures]  # inches
    figure = Picture(figsize=(sum(widths), 1.85 + 0.27 * len(ours)), layout="constrained")
    halves = figure.subfigures(1, len(sides), squeeze=False, width_ratios=widths)[0]
    for side, (lines, heading) in enumerate(sides):
        halves[side].suptitle(heading, size=11, weight="bold", color=INK)
        panels = halves[side].subplots(1, len(measures[side]), sharey=True, squeeze=False)[0]
        for axes, measure in zip(panels, measures[side], strict=True):
            _draw(axes, lines, measure, None if side else margins.get(measure), colour(side))
        names = [line.label if line.label == line.group else f"{line.label} ({line.group})" for line in lines]
        panels[0].set_yticks(range(len(lines)), names, color=INK)
        panels[0].set_ylim(len(lines) - 0.5, -0.5)
    band = "The band is the noise of one run." if any(margins.values()) else "The noise is unknown."
    hints = " ".join(_HINTS[name] for name in measures[0] if name in _HINTS)
    figure.supxlabel(f"A dot is a run, and the line is the baseline. {band}\n{hints}", size=9, color=FAINT)
    return figure


def _draw(axes: Axes, lines: Sequence[Line], measure: str, margin: float | None, shade: str) -> None:
    unit = 1e6 if measure == "parameters" else 1
    for row, line in enumerate(lines):
        values = [value / unit for value in line.measures.get(measure, [])]
        if measure == "parameters":
            axes.barh(row, values[:1], 0.55, color=shade, alpha=0.6)
        else:
            axes.plot(values, [row] * len(values), "o", color=shade, markersize=5, alpha=0.85, zorder=3)
        if line.group == "baseline" and values:
            axes.axvline(mean := fmean(values), color=INK, linewidth=0.8)
            if margin:
                axes.axvspan(mean - margin, mean + margin, color=shade, alpha=0.13, linewidth=0)
        if row and line.group != lines[row - 1].group:
            axes.axhline(row - 0.5, color=RULE, linewidth=0.8)
    style_axes(axes)
    axes.set_title(_TITLES.get(measure, measure), size=9.5, color=INK)
    axes.locator_params(axis="x", nbins=4)
    axes.grid(False, axis="y")
