"""Attention as matrices: a row for each query, a column for each key, and a map for each layer and head."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Colormap, LinearSegmentedColormap, to_rgb
from matplotlib.patches import Rectangle

from minitransformer.plots.picture import POINTS
from minitransformer.plots.sheet import Sheet
from minitransformer.plots.style import FAINT, INK, colour
from minitransformer.plots.views import View

LARGEST_FONT, SMALLEST_FONT = 10, 5  # points
_SMALL_CELL, _NUMBERED_CELL, _LARGE_CELL = 0.135, 0.3, 0.42  # inches, as are the rest
_GAP, _PAD, _TITLE = 0.16, 0.05, 0.34
_MASKED = "#eceef2"


def width_needed(sheet: Sheet, view: View) -> float:
    margins = max(sheet.measure(view.queries, LARGEST_FONT)) + _columns(view) * _GAP
    cells = _columns(view) * len(view.keys)
    return max(6, margins + cells * _SMALL_CELL, min(9.4, margins + cells * _largest_cell(view)))


def draw(sheet: Sheet, view: View) -> bool:
    """Draw a view's maps at the foot of the sheet. Return whether there was room for every label."""
    columns = _columns(view)
    room, cells = sheet.width - (columns - 1) * _GAP - _PAD, columns * len(view.keys)
    # The font's size depends on the cell's, which depends on the labels' width. So we go round twice.
    cell = min(_largest_cell(view), (room - max(sheet.measure(view.queries, LARGEST_FONT))) / cells)
    size = min(LARGEST_FONT, max(SMALLEST_FONT, 0.85 * cell * POINTS))
    labels = max(sheet.measure(view.queries, size))
    cell = min(_largest_cell(view), (room - labels) / cells)
    every = math.ceil(0.95 * size / POINTS / cell)  # only every n-th token is labelled if they would overlap
    width, height = cell * len(view.keys), cell * len(view.queries)
    left = labels + _PAD + (room - labels - cells * cell) / 2  # centred, if there is room to spare
    below = max(sheet.measure(view.keys, size)) + _PAD
    # Labels are plain texts, since thousands of matplotlib's ticks would take many seconds.
    style: dict[str, Any] = dict(sheet.style, size=size, ha="right", va="center", rotation_mode="anchor")
    pad = _PAD / cell

    panels = [(layer, head) for layer in view.layers for head in view.heads]
    for start in range(0, len(panels), columns):
        sheet.y += _TITLE
        for column, (layer, head) in enumerate(panels[start : start + columns]):
            x = left + column * (width + _GAP)
            title = f"layer {layer}, head {head}" if len(view.layers) > 1 else f"head {head}"
            fits = (width + _GAP / 2) / sheet.measure([title], LARGEST_FONT)[0]
            sheet.write(x, sheet.y - 0.07, title, LARGEST_FONT * min(1, fits), color=colour(head))
            axes = sheet.panel(x, sheet.y, width, height)
            axes.set_label(f"{view.kind}, layer {layer}, head {head}")
            _map(axes, view, layer, head, numbered=cell >= _NUMBERED_CELL)
            for row in range(0, len(view.queries), every) if column == 0 else ():
                axes.text(-0.5 - pad, row, view.queries[row], **style)
            for key in range(0, len(view.keys), every):
                axes.text(key, len(view.queries) - 0.5 + pad, view.keys[key], rotation=90, **style)
        sheet.y += height + below
    return every == 1


def draw_scale(sheet: Sheet, masked: bool) -> None:
    """All maps share one scale, whatever their hue."""
    sheet.y += 0.25
    x, length = sheet.width - 1.65, 1.5
    axes = sheet.panel(x, sheet.y - 0.1, length, 0.1)
    axes.imshow(np.linspace(0, 1, 64)[None], cmap=_shades("#6f7888"), aspect="auto")
    sheet.write(x - 0.07, sheet.y - 0.005, "weight  0", 9, color=FAINT, ha="right")
    sheet.write(x + length + 0.07, sheet.y - 0.005, "1", 9, color=FAINT)
    if masked:
        sheet.write(0, sheet.y - 0.005, "Grey is the future, which the mask hides.", 9, color=FAINT)


def _columns(view: View) -> int:
    """A row for each layer. The maps of one layer, or of one head, wrap instead."""
    if len(view.layers) > 1 and len(view.heads) > 1:
        return len(view.heads)
    count = len(view.layers) * len(view.heads)
    return math.ceil(count / math.ceil(count / 4))


def _largest_cell(view: View) -> float:
    """Smaller with many rows, so that a long translation of a short sentence makes no very tall map."""
    return min(_LARGE_CELL, max(_SMALL_CELL, 7 / len(view.queries)))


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
    rows, columns = weights.shape
    outlines = [((-0.5, first - 0.5), columns, count) for first, count in _runs(view.word_queries)]
    outlines += [((first - 0.5, -0.5), count, rows) for first, count in _runs(view.word_keys)]
    for outline in outlines:
        axes.add_patch(Rectangle(*outline, fill=False, edgecolor=INK, linewidth=0.8, clip_on=False, zorder=3))
    for row, column in np.argwhere(weights >= 0.05) if numbered else ():
        weight = weights[row, column]
        ink = "white" if weight > 0.5 else INK
        axes.text(column, row, f"{weight:.2f}", size=7.5, color=ink, ha="center", va="center")


def _runs(indices: list[int]) -> list[tuple[int, int]]:
    """(first, count) for each run of consecutive indices."""
    firsts = [index for index in indices if index - 1 not in indices]
    lasts = [index for index in indices if index + 1 not in indices]
    return [(first, last + 1 - first) for first, last in zip(firsts, lasts, strict=True)]
