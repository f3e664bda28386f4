"""A figure that is filled from the top down, in inches. Type keeps its size, and the figure grows to fit."""

import textwrap
from collections.abc import Iterable
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.text import Text
from matplotlib.textpath import text_to_path

from minitransformer.plots.colours import INK
from minitransformer.plots.fonts import without_glyph_warnings
from minitransformer.plots.picture import Picture

MARGIN = 0.3
POINTS = 72  # in an inch


class Sheet:
    """x runs from 0 to `width`, inside the margins. `y` is how far down the sheet is filled."""

    def __init__(self, text: str) -> None:
        self.figure = Picture(facecolor="white")
        self.style: dict[str, Any] = self.figure.text_style(text) | {"color": INK}
        self.width = self.y = 0.0
        self._axes: list[tuple[Axes, float, float, float, float]] = []
        self._texts: list[tuple[Text, float, float]] = []

    def measure(self, texts: Iterable[str], size: float) -> list[float]:
        """The width of each text, in type of `size` points."""
        font = FontProperties(family=self.style["fontfamily"], size=size)
        with without_glyph_warnings():
            return [
                text_to_path.get_text_width_height_descent(text, font, False)[0] / POINTS for text in texts
            ]

    def axes(self, x: float, y: float, width: float, height: float) -> Axes:
        axes = self.figure.add_axes((0, 0, 1, 1), xticks=[], yticks=[])
        self._axes.append((axes, x, y, width, height))
        return axes

    def text(self, x: float, baseline: float, text: str, size: float, **options: Any) -> None:
        self._texts.append((self.figure.text(0, 0, text, size=size, **self.style | options), x, baseline))

    def paragraph(self, text: str, size: float, **options: Any) -> None:
        """Text across the sheet, on as many lines as it needs."""
        lines, letters = [text], len(text)
        while max(self.measure(lines, size)) > self.width and letters > 10:
            letters = int(letters * 0.9)
            lines = textwrap.wrap(text, letters)
        for line in lines:
            self.y += 1.45 * size / POINTS
            self.text(0, self.y - 0.4 * size / POINTS, line, size, **options)

    def finish(self) -> Figure:
        across, down = self.width + 2 * MARGIN, self.y + 2 * MARGIN
        self.figure.set_size_inches(across, down)

        def place(x: float, y: float) -> tuple[float, float]:
            return (MARGIN + x) / across, 1 - (MARGIN + y) / down

        for axes, x, y, width, height in self._axes:
            axes.set_position((*place(x, y + height), width / across, height / down))
        for text, x, y in self._texts:
            text.set_position(place(x, y))
        return self.figure
