"""Attention as matrices: a row for each query, a column for each key, and a map for each layer and head."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Colormap, LinearSegmentedColormap, to_rgb
from matplotlib.patches import Rectangle

from minitransformer.plots.colours import FAINT, INK, RULE, colour
from minitransformer.plots.sheet import POINTS, Sheet
from minitransformer.plots.views import View

LARGEST_TYPE, SMALLEST_TYPE = 10, 5  # points
_SMALL_CELL, _NUMBERED_CELL, _LARGE_CELL = 0.135, 0.3, 0.42  # inches, as are the rest
_GAP, _PAD, _TITLE = 0.16, 0.05, 0.34
_MASKED = "#eceef2"


def width_needed(sheet: Sheet, view: View) -> float:
    labels = max(sheet.measure(view.queries, LARGEST_TYPE))

    def width(cell: float) -> float:
        return labels + _columns(view) * (len(view.keys) * cell + _GAP)

    return max(6, width(_SMALL_CELL), min(9.4, width(_largest_cell(view))))


def draw(sheet: Sheet, view: View) -> bool:
    """Returns whether there was room for every label."""
    columns = _columns(view)
    room = sheet.width - max(sheet.measure(view.queries, LARGEST_TYPE)) - _PAD - (columns - 1) * _GAP
    size = _type_size(min(_largest_cell(view), room / columns / len(view.keys)))
    left = max(sheet.measure(view.queries, size)) + _PAD
    cell = min(_largest_cell(view), (sheet.width - left - (columns - 1) * _GAP) / columns / len(view.keys))
    every = math.ceil(0.95 * size / POINTS / cell)
    width, height = cell * len(view.keys), cell * len(view.queries)
    left += (sheet.width - left - columns * (width + _GAP) + _GAP) / 2  # centred, if there is room to spare
    below = max(sheet.measure(view.keys, size)) + _PAD

    panels = [(layer, head) for layer in view.layers for head in view.heads]
    for start in range(0, len(panels), columns):
        sheet.y += _TITLE
        for column, (layer, head) in enumerate(panels[start : start + columns]):
            x = left + column * (width + _GAP)
            title = f"layer {layer}, head {head}" if len(view.layers) > 1 else f"head {head}"
            fits = (width + _GAP / 2) / sheet.measure([title], LARGEST_TYPE)[0]
            sheet.text(x, sheet.y - 0.07, title, LARGEST_TYPE * min(1, fits), color=colour(head))
            axes = sheet.axes(x, sheet.y, width, height)
            axes.set_label(f"{view.kind}, layer {layer}, head {head}")
            _map(axes, view, layer, head, numbered=cell >= _NUMBERED_CELL)
            _label(sheet, axes, view, size, every, _PAD / cell, with_queries=column == 0)
        sheet.y += height + below
    return every == 1


def draw_scale(sheet: Sheet, masked: bool) -> None:
    """All maps share one scale, whatever their hue."""
    sheet.y += 0.25
    x, length = sheet.width - 1.65, 1.5
    axes = sheet.axes(x, sheet.y - 0.1, length, 0.1)
    axes.imshow(np.linspace(0, 1, 64)[None], cmap=_shades("#6f7888"), aspect="auto")
    _frame(axes)
    sheet.text(x - 0.07, sheet.y - 0.005, "weight  0", 9, color=FAINT, ha="right")
    sheet.text(x + length + 0.07, sheet.y - 0.005, "1", 9, color=FAINT)
    if masked:
        sheet.text(0, sheet.y - 0.005, "Grey is the future, which the mask hides.", 9, color=FAINT)


def _columns(view: View) -> int:
    """A row for each layer. The maps of one layer, or of one head, wrap instead."""
    if len(view.layers) > 1 and len(view.heads) > 1:
        return len(view.heads)
    count = len(view.layers) * len(view.heads)
    return math.ceil(count / math.ceil(count / 4))


def _largest_cell(view: View) -> float:
    """A long translation of a short sentence must not make a tower."""
    return min(_LARGE_CELL, max(_SMALL_CELL, 7 / len(view.queries)))


def _type_size(cell: float) -> float:
    return min(LARGEST_TYPE, max(SMALLEST_TYPE, 0.85 * cell * POINTS))


def _shades(hue: str) -> Colormap:
    """From white, through the hue, to a dark shade of it: most weights are small, and need the range."""
    red, green, blue = to_rgb(hue)
    stops = [(0, (1, 1, 1)), (0.6, (red, green, blue)), (1, (0.5 * red, 0.5 * green, 0.5 * blue))]
    return LinearSegmentedColormap.from_list(hue, stops).with_extremes(bad=_MASKED)


def _map(axes: Axes, view: View, layer: int, head: int, numbered: bool) -> None:
    weights = view.weights[layer, head]
    future = np.triu(np.full(weights.shape, view.kind == "decoder"), 1)
    shown = np.where(future, np.nan, weights)
    axes.imshow(shown, cmap=_shades(colour(head)), vmin=0, vmax=1, aspect="auto", interpolation="none")
    _frame(axes)
    rows, columns = weights.shape
    outlines = [((-0.5, first - 0.5), columns, count) for first, count in _stretches(view.word_queries)]
    outlines += [((first - 0.5, -0.5), count, rows) for first, count in _stretches(view.word_keys)]
    for outline in outlines:
        axes.add_patch(Rectangle(*outline, fill=False, edgecolor=INK, linewidth=0.8, clip_on=False, zorder=3))
    for row, column in np.argwhere(weights >= 0.05) if numbered else ():
        weight = weights[row, column]
        ink = "white" if weight > 0.5 else INK
        axes.text(column, row, f"{weight:.2f}", size=7.5, color=ink, ha="center", va="center")


def _stretches(places: list[int]) -> list[tuple[int, int]]:
    """(first, count) for each run of neighbours."""
    firsts = [place for place in places if place - 1 not in places]
    lasts = [place for place in places if place + 1 not in places]
    return [(first, last + 1 - first) for first, last in zip(firsts, lasts, strict=True)]


def _frame(axes: Axes) -> None:
    for spine in axes.spines.values():
        spine.set(color=RULE, linewidth=0.8)


def _label(
    sheet: Sheet, axes: Axes, view: View, size: float, every: int, pad: float, with_queries: bool
) -> None:
    """As plain texts, since thousands of matplotlib's ticks would take many seconds."""
    style: dict[str, Any] = dict(sheet.style, size=size, ha="right", va="center", rotation_mode="anchor")
    for row in range(0, len(view.queries), every) if with_queries else ():
        axes.text(-0.5 - pad, row, view.queries[row], **style)
    for column in range(0, len(view.keys), every):
        axes.text(column, len(view.queries) - 0.5 + pad, view.keys[column], rotation=90, **style)
