"""Table 1 as curves on logarithmic axes, where an exponent is a slope."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator

from minitransformer.plots.picture import Picture
from minitransformer.plots.style import FAINT, INK, colour, leave_empty, style_axes

_MARKERS = "osD^vP"


class Chart(NamedTuple):
    title: str
    x_name: str
    y_name: str
    x: Sequence[int]
    curves: Mapping[str, Any]  # by layer. A value of 0 or inf is out of range, and is left out


def plot_layer_costs(charts: Sequence[Chart], caption: str) -> Picture:
    """Four panels, with a colour for each kind of layer."""
    layers = list(dict.fromkeys(name for chart in charts for name in chart.curves))
    figure = Picture(figsize=(10, 7.6), layout="constrained")
    for axes, chart in zip(figure.subplots(2, 2).flat, charts, strict=True):
        _draw(axes, chart, layers)
    keys = {line.get_label(): line for axes in figure.axes for line in axes.lines}
    figure.legend(keys.values(), layers, loc="outside upper center", ncols=3, frameon=False, labelcolor=INK)
    figure.supxlabel(caption, size=9, color=FAINT)
    return figure


def _draw(axes: Axes, chart: Chart, layers: list[str]) -> None:
    curves = np.array(list(chart.curves.values()), float)
    curves[(curves <= 0) | np.isinf(curves)] = np.nan
    for name, y in zip(chart.curves, curves, strict=True):
        number = layers.index(name)
        marker = _MARKERS[number % len(_MARKERS)]
        axes.plot(chart.x, y, label=name, color=colour(number), marker=marker, markersize=4, linewidth=1.6)
    if np.isnan(curves).all():
        axes.set_xlim(chart.x[0], chart.x[-1])
        leave_empty(axes, "not at these sizes")
    else:
        axes.set_yscale("log")
        narrow = np.nanmax(curves) < 100 * np.nanmin(curves)
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if narrow else (1,)))
        axes.yaxis.set_major_formatter("{x:,g}")
    axes.set_xscale("log")
    axes.set_xticks(chart.x, [f"{size:,}" for size in chart.x])
    axes.minorticks_off()
    style_axes(axes, chart.title, chart.x_name, chart.y_name)
