"""Loss, validation loss, learning rate and speed, with runs overlaid."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from autograd import Array
from minitransformer.plots.history import History, downsample, moving_mean, moving_ratio, read_histories
from minitransformer.plots.labels import shortened
from minitransformer.plots.style import COLOURS, FAINT, INK, colour, leave_empty, style_axes
from minitransformer.plots.views import checked_choice
from minitransformer.system.errors import UserError
from minitransformer.system.outputs import PathLike

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from minitransformer.plots.picture import Picture

X_AXES = {"steps": "step", "tokens": "target tokens", "minutes": "minutes"}
_TITLES = ("Training loss", "Validation loss", "Learning rate", "Speed")
_LONGEST_NAME = 100


def plot_runs(runs: Sequence[PathLike], x: str = "steps") -> "Picture":
    """Four panels, with a colour for each run. `x` is "steps", "tokens" or "minutes"."""
    from minitransformer.plots.picture import Picture  # matplotlib is slow to import

    checked_choice("x axis", x, X_AXES)
    histories = read_histories([runs] if isinstance(runs, str | os.PathLike) else runs)
    names = [shortened(history.name, _LONGEST_NAME) for history in histories]
    figure = Picture("".join(names), figsize=(10, 7))
    figure.set_layout_engine("constrained", h_pad=0.1, w_pad=0.14)
    panels = list(figure.subplots(2, 2, sharex=True).flat)
    for number, history in enumerate(histories):
        _draw_run(panels, history, x, _pen(number))
    loss_unit = "nats per token" if all(history.is_cross_entropy for history in histories) else ""
    units = loss_unit, loss_unit, "", "target tokens per second"
    for axes, title, unit in zip(panels, _TITLES, units, strict=True):
        style_axes(axes, title, X_AXES[x], unit)
        axes.locator_params("x", nbins=6, integer=x != "minutes", steps=[1, 2, 2.5, 5, 10])
        axes.locator_params("y", nbins=6, steps=[1, 2, 5, 10])
        axes.xaxis.set_major_formatter(_number)
        axes.yaxis.set_major_formatter(_number)
    _scale(panels, histories)
    _legend(figure, names, histories)
    return figure


def _pen(number: int) -> dict[str, Any]:
    return {"color": colour(number), "linestyle": ("-", "--", ":")[number // len(COLOURS) % 3]}


def _positions(history: History, x: str, steps: Array | list[float]) -> Array:
    """Where steps lie on the x axis. Only training lines have tokens and seconds."""
    if x == "steps":
        return np.asarray(steps)
    totals = history.tokens if x == "tokens" else history.seconds / 60
    if not (known := ~np.isnan(totals)).any():
        raise UserError(f"the log of {history.name} does not count {x}: plot it against steps")
    return np.interp(steps, np.r_[0, history.steps[known]], np.r_[0, totals[known]])


def _draw_run(panels: list["Axes"], history: History, x: str, pen: dict[str, Any]) -> None:
    loss, validation, rate, speed = panels
    xs = _positions(history, x, history.steps)
    line: dict[str, Any] = pen | {"linewidth": 1.6, "markersize": 3.5}
    marker = "o" if len(xs) < 30 else ""
    half_window = len(xs) // 100  # so each average is over 2% of the run
    if half_window:
        loss.plot(*downsample(xs, history.loss), color=pen["color"], linewidth=0.6, alpha=0.25, zorder=1.8)
    mean = moving_mean(np.minimum(history.loss, 1e9), half_window)  # a larger spike would swamp the sum
    tokens_per_second = moving_ratio(history.tokens, history.seconds, half_window)
    for axes, values in ((loss, mean), (rate, history.learning_rate), (speed, tokens_per_second)):
        axes.plot(*downsample(xs, values), marker=marker, **line)

    if not np.isnan(history.valid_loss).all():
        best = np.nanargmin(history.valid_loss)
        validation.plot(
            *downsample(_positions(history, x, history.valid_steps), history.valid_loss),
            label=f"lowest {history.valid_loss[best]:.3f}, at step {history.valid_steps[best]:,.0f}",
            marker="o" if len(history.valid_loss) < 80 else "",
            **line,
        )
    if len(skipped := _positions(history, x, history.skipped)):
        along_the_top = downsample(skipped, np.full(len(skipped), 0.97))
        loss.plot(*along_the_top, "x", transform=loss.get_xaxis_transform(), color=pen["color"], markersize=5)
    for position in _positions(history, x, history.changed):
        for axes in panels:
            axes.axvline(position, color=pen["color"], linestyle=":", linewidth=1)


def _number(value: float, _: object = None) -> str:
    for unit, size in (("B", 1e9), ("M", 1e6)):
        if size <= value < 1000 * size:
            return f"{value / size:g}{unit}"
    return f"{value:,g}"


def _scale(panels: list["Axes"], histories: list[History]) -> None:
    loss, validation, rate, speed = panels
    loss.set_xlim(0, 1.03 * loss.dataLim.x1 if loss.dataLim.x1 > 0 else 1)
    for axes in (rate, speed):
        axes.set_ylim(0, 1.08 * axes.dataLim.y1 if axes.dataLim.y1 > 0 else 1)
    # A run that diverged goes off the top of the panel, so that it does not flatten the other curves.
    ceiling = 2 * np.nanmax([1, *(history.loss[0] for history in histories)])
    for axes in (loss, validation):
        if 0 <= axes.dataLim.y0 < ceiling < axes.dataLim.y1:
            axes.set_ylim(0, ceiling)
    if not validation.get_legend_handles_labels()[0]:
        leave_empty(validation, "no validation is logged")
    elif len(histories) <= 6:
        validation.legend(loc="best", fontsize=9, labelcolor=INK, edgecolor="none")


def _legend(figure: "Picture", names: list[str], histories: list[History]) -> None:
    from matplotlib.lines import Line2D

    keys = [(name, Line2D([], [], linewidth=2.5, **_pen(number))) for number, name in enumerate(names)]
    if any(len(history.skipped) for history in histories):
        keys.append(("skipped step", Line2D([], [], color=FAINT, marker="x", markersize=5, linestyle="")))
    if any(len(history.changed) for history in histories):
        keys.append(("settings changed", Line2D([], [], color=FAINT, linestyle=":", linewidth=1)))
    columns = max(1, 110 // (8 + max(len(name) for name, _ in keys)))
    # The names go in afterwards: matplotlib would drop one that begins with an underscore.
    handles, blanks = [line for _, line in keys], ["run"] * len(keys)
    legend = figure.legend(handles, blanks, loc="outside upper center", ncols=columns, frameon=False)
    for text, (name, _) in zip(legend.get_texts(), keys, strict=True):
        text.set(text=name, **figure.style)
    figure.set_figheight(figure.get_figheight() + 0.22 * ((len(keys) - 1) // columns))
