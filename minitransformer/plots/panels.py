"""The look that all charts share."""

from typing import TYPE_CHECKING

from minitransformer.plots.colours import FAINT, INK, RULE

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def quiet_frame(axes: "Axes") -> None:
    axes.tick_params(colors=FAINT, length=0, labelsize=9, labelbottom=True, which="both")
    axes.grid(color=RULE, linewidth=0.5)
    axes.set_axisbelow(True)
    axes.spines[:].set_color(RULE)
    axes.spines[["top", "right"]].set_visible(False)


def dress(axes: "Axes", title: str, x_name: str, y_name: str) -> None:
    axes.set_title(title, loc="left", size=11, weight="bold", color=INK)
    axes.set_xlabel(x_name, color=FAINT)
    axes.set_ylabel(y_name, color=FAINT)
    quiet_frame(axes)


def leave_empty(axes: "Axes", reason: str) -> None:
    axes.set_yticks([])
    axes.annotate(reason, (0.5, 0.5), xycoords="axes fraction", ha="center", color=FAINT)
