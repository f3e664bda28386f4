"""The drawing of figures 3 to 5: two rows of tokens, joined by lines. Each head has a colour."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba_array

from autograd import Array
from minitransformer.plots.picture import POINTS
from minitransformer.plots.sheet import Sheet
from minitransformer.plots.style import FAINT, INK, colour
from minitransformer.plots.views import View

SIZE = 11  # points
FAINTEST = 0.02  # a weaker line would not be seen
_WORD_GAP, _PAD, _ROTATED_PITCH, _SWATCH = 0.12, 0.08, 0.19, 0.085  # inches


def width_needed(sheet: Sheet, view: View) -> float:
    return max(9.4, _ROTATED_PITCH * max(len(view.queries), len(view.keys)))


def draw(sheet: Sheet, view: View) -> None:
    """Draw the view's one layer. The axes' unit is the inch, and y runs down from the top of the lines."""
    _legend(sheet, view.heads)
    widths = [np.array(sheet.measure(labels, SIZE)) for labels in (view.queries, view.keys)]
    if view.kind == "decoder":  # a query stands above the key at its own position
        widths = [np.maximum(*widths)] * 2
    # Words read best side by side. Where they do not fit, they are rotated, as in the paper.
    rotated = max((row + _WORD_GAP).sum() for row in widths) > sheet.width
    query_x, key_x = (_centres(np.zeros_like(row) if rotated else row, sheet.width) for row in widths)
    above, below = (_PAD + (row.max() if rotated else SIZE / POINTS) for row in widths)
    swatches = _SWATCH * len(view.heads)
    above, below = above + swatches * bool(view.word_keys), below + swatches * bool(view.word_queries)

    span = max(1.45, sheet.width / 8)  # between the two rows
    axes = sheet.panel(0, sheet.y, sheet.width, above + span + below)
    axes.set(xlim=(0, sheet.width), ylim=(span + below, -above))
    axes.set_axis_off()
    sheet.y += above + span + below + 0.05

    weights = view.weights[view.layers[0], view.heads]  # (H, queries, keys)
    pitch = sheet.width / max(len(view.queries), len(view.keys))
    top, bottom = -_PAD, span + _PAD
    if view.word_queries:
        _swatches(axes, view.heads, weights[:, view.word_queries].mean(1), key_x, span + 0.03, pitch)
        weights = weights * np.isin(np.arange(len(query_x)), view.word_queries)[:, None]
        bottom += swatches
    if view.word_keys:
        _swatches(axes, view.heads, weights[..., view.word_keys].sum(2), query_x, -swatches - 0.03, pitch)
        weights = weights * np.isin(np.arange(len(key_x)), view.word_keys)
        top -= swatches
    _lines(axes, view, weights, (query_x, key_x), span, pitch)

    flat: dict[str, Any] = {"ha": "center", "va": "baseline"}
    upright: dict[str, Any] = {"rotation": 90, "rotation_mode": "anchor", "va": "center"}
    rows = (
        (view.queries, query_x, view.word_queries, top - 0.02 * (not rotated), "left"),
        (view.keys, key_x, view.word_keys, bottom + 0.11 * (not rotated), "right"),
    )
    for labels, centres, word, y, side in rows:
        for place, (label, x) in enumerate(zip(labels, centres, strict=True)):
            style = sheet.style | (upright | {"ha": side} if rotated else flat)
            style["color"] = FAINT if word and place not in word else INK
            if place in word:
                style["bbox"] = {"boxstyle": "round,pad=0.2", "facecolor": "#ffe9a8", "linewidth": 0}
            axes.text(x, y, label, size=SIZE, **style)


def _centres(widths: Array, total: float) -> Array:
    """The x of each token, when they are spread across the whole sheet with equal gaps."""
    slots = widths + (total - widths.sum()) / len(widths)
    return np.cumsum(slots) - slots / 2


def _lines(axes: Axes, view: View, weights: Array, x: tuple[Array, Array], span: float, pitch: float) -> None:
    heads, (query_x, key_x) = view.heads, x
    head, query, key = np.nonzero(weights >= FAINTEST)
    order = np.argsort(weights[head, query, key], kind="stable")  # the strongest go on top
    head, query, key = head[order], query[order], key[order]
    strength = weights[head, query, key].clip(0, 1).astype(float)
    if view.has_word:  # with so few lines, the weak ones can be shown more clearly
        strength **= 0.7
    # Side by side, so that heads that agree do not hide each other.
    shift = (head - (len(heads) - 1) / 2) * min(0.04, 0.6 * pitch / len(heads))
    ends = zip(query_x[query] + shift, key_x[key] + shift, strict=True)
    segments = [[(top, 0), (bottom, span)] for top, bottom in ends]
    colours = to_rgba_array([colour(number) for number in heads])[head]
    colours[:, 3] = strength
    drawn = LineCollection(segments, colors=colours, linewidths=0.7 + 2 * strength, capstyle="round")
    axes.add_collection(drawn, autolim=False)


def _swatches(axes: Axes, heads: list[int], weights: Array, centres: Array, top: float, pitch: float) -> None:
    """Beside each token, a patch for each head, as strong as its weight (H, tokens)."""
    half = min(0.17, 0.42 * pitch)
    for row, head in enumerate(heads):
        colours = to_rgba_array(colour(head), alpha=0.04 + 0.96 * weights[row].clip(0, 1) ** 0.7)
        spans = [(x - half, 2 * half) for x in centres]
        axes.broken_barh(spans, (top + row * _SWATCH, 0.88 * _SWATCH), facecolors=colours, linewidths=0)


def _legend(sheet: Sheet, heads: list[int]) -> None:
    """Right-aligned, on the heading's line where there is room."""
    pitch = 0.78  # twelve heads fit on the narrowest sheet
    room = int(sheet.width / pitch)
    beside = len(heads) * pitch < sheet.width - 3.2
    for start in range(0, len(heads), room):
        sheet.y += 0 if beside else 0.18
        row = heads[start : start + room]
        for place, head in enumerate(row):
            x, y = sheet.width - (len(row) - 1 - place) * pitch, sheet.y - (0.24 if beside else 0.03)
            sheet.write(x, y, f"■ head {head}", 9, color=colour(head), ha="right")
    sheet.y += 0.14
