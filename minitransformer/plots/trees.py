"""A picture of a tree: the words in a row, and each phrase above the words that it holds."""

import logging
from typing import TYPE_CHECKING

from minitransformer.parsing.trees import NO_TAG, Tree, Word, unescape
from minitransformer.plots.colours import FAINT, INK, colour
from minitransformer.plots.labels import printable
from minitransformer.system.errors import UserError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

log = logging.getLogger(__name__)

MOST_WORDS = 200
LONGEST_TEXT = 40  # characters
POINTS = 11
ROW, GAP, MARGIN = 0.42, 0.16, 0.2  # inches
_COLOURED = ("NP", "VP", "PP", "S", "SBAR", "ADJP", "ADVP")


def draw_tree(tree: Tree) -> "Figure":
    from matplotlib.figure import Figure
    from matplotlib.font_manager import FontProperties
    from matplotlib.textpath import text_to_path

    from minitransformer.plots.fonts import fonts_for, without_glyph_warnings

    if (words := len(tree.words())) > MOST_WORDS:
        raise UserError(f"a picture has room for {MOST_WORDS} words, not {words}: draw a shorter sentence")
    families, missing = fonts_for(printable(str(tree)))
    if missing:
        log.warning(f"no font here has {missing[:10]!r}, so a .png shows boxes: draw an .svg instead")
    font = FontProperties(family=families, size=POINTS)
    figure = Figure()
    axes = figure.add_axes((0, 0, 1, 1))  # one unit is one inch
    axes.set_axis_off()
    right = MARGIN

    def width(text: str) -> float:
        return float(text_to_path.get_text_width_height_descent(text, font, ismath=False)[0]) / 72

    def write(text: str, x: float, row: int, ink: str, weight: str = "normal") -> None:
        style = {"family": families, "size": POINTS, "color": ink, "weight": weight}
        axes.text(x, row * ROW - 0.05, text, style, ha="center", va="baseline", parse_math=False)

    def place(node: Tree | Word, least_width: float) -> tuple[float, int]:
        """Draw it, and return its x and its row. `least_width` is for the labels straight above it."""
        nonlocal right
        if isinstance(node, Word):
            texts = [_shown(node.text)] + [_shown(node.tag)] * (node.tag != NO_TAG)
            room = max(least_width, *map(width, texts)) + GAP
            x, right = right + room / 2, right + room
            for row, text in enumerate(texts):
                write(text, x, row, FAINT if row else INK)
            return x, len(texts) - 1
        label = _shown(node.label)
        least_width = max(least_width, 1.15 * width(label)) if len(node.children) == 1 else 0
        below = [place(child, least_width) for child in node.children] or [(right, 0)]
        x, row = (below[0][0] + below[-1][0]) / 2, 1 + max(row for _, row in below)
        for child_x, child_row in below:  # sideways within one row and then down, so that no lines cross
            heights = [row * ROW - 0.1, (row - 1) * ROW + 0.17, child_row * ROW + 0.11]
            axes.plot([x, child_x, child_x], heights, color=FAINT, linewidth=0.8)
        write(label, x, row, colour(_COLOURED.index(label)) if label in _COLOURED else INK, "bold")
        return x, row

    with without_glyph_warnings():
        _, rows = place(tree, 0)
    axes.set(xlim=(0, right + MARGIN), ylim=(-MARGIN, rows * ROW + MARGIN))
    figure.set_size_inches(right + MARGIN, rows * ROW + 2 * MARGIN)
    return figure


def _shown(text: str) -> str:
    text = printable(unescape(text))
    return text if len(text) <= LONGEST_TEXT else text[: LONGEST_TEXT - 1] + "…"
