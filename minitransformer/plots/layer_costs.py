"""Table 1 as curves on logarithmic axes, where an exponent is a slope."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator

from minitransformer.plots.colours import FAINT, INK, colour
from minitransformer.plots.panels import dress, leave_empty
from minitransformer.plots.picture import Picture

_MARKERS = "osD^vP"


class Chart(NamedTuple):
    title: str
    x_name: str
    y_name: str
    x: Sequence[int]
    curves: Mapping[str, Any]  # by layer. A value of 0 or inf is out of range, and is left out


def plot_layer_costs(charts: Sequence[Chart], caption: str) -> Picture:
    """Four panels, one colour a layer."""
    names = dict.fromkeys(name for chart in charts for name in chart.curves)
    pens: dict[str, dict[str, Any]] = {
        name: {"color": colour(number), "marker": _MARKERS[number % len(_MARKERS)], "markersize": 4}
        for number, name in enumerate(names)
    }
    figure = Picture(figsize=(10, 7.6), facecolor="white", layout="constrained")
    for axes, chart in zip(figure.subplots(2, 2).flat, charts, strict=True):
        _draw(axes, chart, pens)
    keys = [Line2D([], [], label=name, **pen) for name, pen in pens.items()]
    figure.legend(handles=keys, loc="outside upper center", ncols=3, frameon=False, labelcolor=INK)
    figure.supxlabel(caption, size=9, color=FAINT)
    return figure


def _draw(axes: Axes, chart: Chart, pens: Mapping[str, Mapping[str, Any]]) -> None:
    curves = {name: np.asarray(values, float) for name, values in chart.curves.items()}
    shown = {name: np.where((y > 0) & np.isfinite(y), y, np.nan) for name, y in curves.items()}
    for name, y in shown.items():
        axes.plot(chart.x, y, linewidth=1.6, **pens[name])
    if np.isnan(list(shown.values())).all():
        axes.set_xlim(chart.x[0], chart.x[-1])
        leave_empty(axes, "not at these sizes")
    else:
        axes.set_yscale("log")
        narrow = np.nanmax(list(shown.values())) < 100 * np.nanmin(list(shown.values()))
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if narrow else (1,)))
        axes.yaxis.set_major_formatter("{x:,g}")
    axes.set_xscale("log")
    axes.set_xticks(chart.x, [f"{size:,}" for size in chart.x])
    axes.minorticks_off()
    dress(axes, chart.title, chart.x_name, chart.y_name)
