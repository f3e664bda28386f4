"""A figure that is filled from the top down, in inches. Text keeps its size, and the figure grows to fit."""

import textwrap
from typing import Any

from matplotlib.axes import Axes
from matplotlib.transforms import Affine2D, Bbox, ScaledTranslation

from minitransformer.plots.picture import POINTS, Picture
from minitransformer.plots.style import RULE

MARGIN = 0.3


class Sheet(Picture):
    """x runs from 0 to `width`, inside the margins. `y` is how far down the sheet is filled."""

    def __init__(self, text: str = "") -> None:
        super().__init__(text)
        self.width = self.y = 0.0
        self._boxes: list[Bbox] = []  # one for each of `axes`
        inches_down = Affine2D().translate(MARGIN, MARGIN).scale(1, -1) + self.dpi_scale_trans
        self._inches = inches_down + ScaledTranslation(0, 1, self.transFigure)  # type: ignore[arg-type]

    def panel(self, x: float, y: float, width: float, height: float) -> Axes:
        axes = self.add_axes((0, 0, 1, 1), xticks=[], yticks=[])
        axes.spines[:].set(color=RULE, linewidth=0.8)
        self._boxes.append(Bbox.from_bounds(x, y + height, width, -height))
        return axes

    def write(self, x: float, baseline: float, text: str, size: float, **options: Any) -> None:
        self.text(x, baseline, text, size=size, transform=self._inches, **self.style | options)

    def paragraph(self, text: str, size: float, **options: Any) -> None:
        """Text across the sheet, on as many lines as it needs."""
        lines, letters = [text], len(text)
        while max(self.measure(lines, size)) > self.width and letters > 10:
            letters = int(letters * 0.9)
            lines = textwrap.wrap(text, letters)
        for line in lines:
            self.y += 1.45 * size / POINTS
            self.write(0, self.y - 0.4 * size / POINTS, line, size, **options)

    def finish(self) -> None:
        """matplotlib places axes by fractions of the figure, whose height is known only now."""
        self.set_size_inches(self.width + 2 * MARGIN, self.y + 2 * MARGIN)
        for axes, box in zip(self.axes, self._boxes, strict=True):
            axes.set_position(box.transformed(self._inches - self.transFigure))
