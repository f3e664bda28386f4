"""A picture of a tree: the words in a row, and each phrase above the words that it holds."""

from minitransformer.parsing.trees import NO_TAG, Tree, Word, unescape
from minitransformer.plots.labels import printable, shortened
from minitransformer.plots.picture import Picture
from minitransformer.plots.style import FAINT, INK, colour
from minitransformer.system.errors import UserError

MAX_WORDS = 200
LONGEST_TEXT = 40  # characters
SIZE = 11  # points
ROW, GAP, MARGIN = 0.42, 0.16, 0.2  # inches
_COLOURED = ("NP", "VP", "PP", "S", "SBAR", "ADJP", "ADVP")


def draw_tree(tree: Tree) -> Picture:
    if (words := len(tree.words())) > MAX_WORDS:
        raise UserError(f"a picture has room for {MAX_WORDS} words, not {words}: draw a shorter sentence")
    figure = Picture(printable(str(tree)))
    axes = figure.add_axes((0, 0, 1, 1))  # one unit is one inch
    axes.set_axis_off()
    right = MARGIN  # where the next word goes

    def write(text: str, x: float, row: int, ink: str, weight: str = "normal") -> None:
        style = {**figure.style, "color": ink, "weight": weight}
        axes.text(x, row * ROW - 0.05, text, size=SIZE, ha="center", va="baseline", **style)

    def place(node: Tree | Word, min_width: float) -> tuple[float, int]:
        """Draw a subtree, and return its root's x and row. The labels straight above it need `min_width`."""
        nonlocal right
        if isinstance(node, Word):
            texts = [_shown(node.text)] + [_shown(node.tag)] * (node.tag != NO_TAG)
            room = max(min_width, *figure.measure(texts, SIZE)) + GAP
            x, right = right + room / 2, right + room
            for row, text in enumerate(texts):
                write(text, x, row, FAINT if row else INK)
            return x, len(texts) - 1
        label = _shown(node.label)
        label_width = 1.15 * figure.measure([label], SIZE)[0]  # it is bold
        min_width = max(min_width, label_width) if len(node.children) == 1 else 0
        below = [place(child, min_width) for child in node.children] or [(right, 0)]
        x, row = (below[0][0] + below[-1][0]) / 2, 1 + max(row for _, row in below)
        for child_x, child_row in below:  # sideways within one row and then down, so that no lines cross
            heights = [row * ROW - 0.1, (row - 1) * ROW + 0.17, child_row * ROW + 0.11]
            axes.plot([x, child_x, child_x], heights, color=FAINT, linewidth=0.8)
        write(label, x, row, colour(_COLOURED.index(label)) if label in _COLOURED else INK, "bold")
        return x, row

    _, rows = place(tree, 0)
    axes.set(xlim=(0, right + MARGIN), ylim=(-MARGIN, rows * ROW + MARGIN))
    figure.set_size_inches(right + MARGIN, rows * ROW + 2 * MARGIN)
    return figure


def _shown(text: str) -> str:
    return shortened(unescape(text), LONGEST_TEXT)
