"""The look that all pictures share: one colour for each head or run, and light frames and grids."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Neighbours differ in lightness as well as in hue, and each shows on white and on near-black.
COLOURS = (
    "#2878d6", "#ec7414", "#16a07a", "#d6367f", "#8a5cd6", "#b89b00", "#17a9cf", "#a5603a",
    "#62a824", "#e0403a", "#5560e8", "#c850c8", "#5f8795", "#d98a78", "#7d8636", "#9a8fb8",
)  # fmt: skip

INK, FAINT, RULE = "#1f2430", "#667080", "#d5d9e0"  # for text, for notes, and for frames and grids


def colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def style_axes(axes: "Axes", title: str = "", x_name: str = "", y_name: str = "") -> None:
    axes.set_title(title, loc="left", size=11, weight="bold", color=INK)
    axes.set_xlabel(x_name, color=FAINT)
    axes.set_ylabel(y_name, color=FAINT)
    axes.tick_params(colors=FAINT, length=0, labelsize=9, labelbottom=True, which="both")
    axes.grid(color=RULE, linewidth=0.5)
    axes.set_axisbelow(True)
    axes.spines[:].set_color(RULE)
    axes.spines[["top", "right"]].set_visible(False)


def leave_empty(axes: "Axes", reason: str) -> None:
    axes.set_yticks([])
    axes.annotate(reason, (0.5, 0.5), xycoords="axes fraction", ha="center", color=FAINT)
