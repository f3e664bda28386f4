"""Printing, checking and saving pictures, for the lessons. There is nothing about Transformers here."""

import atexit
import io
import shutil
import sys
import tempfile
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from matplotlib.figure import Figure

from minitransformer import require_own_engine

require_own_engine()
np.set_printoptions(precision=3, suppress=True, linewidth=100)
warnings.filterwarnings("ignore", "IProgress not found")  # without widgets, progress bars are just plain
for stream in (sys.stdout, sys.stderr):
    if isinstance(stream, io.TextIOWrapper):  # a Windows code page would lose letters
        stream.reconfigure(encoding="utf-8", errors="replace", line_buffering=True)

PICTURES = Path("pictures")

# Like the engine's types of these names, but in a lesson no gradient is None.
Grads: TypeAlias = tuple[Any, ...]
Backward: TypeAlias = Callable[[Any], Grads]


def in_notebook() -> bool:
    return "ipykernel" in sys.modules


def heading(text: str) -> None:
    """Mark a section in a script's output. A notebook shows the lesson's own headings."""
    if not in_notebook():
        print(f"\n== {text} ".ljust(80, "="))


def show(
    title: str, values: Any, rows: Sequence[object] = (), columns: Sequence[object] = (), style: str = ".3f"
) -> None:
    """Print a vector or a matrix as a table. `style` formats each number."""
    cells = [[format(value, style) for value in row] for row in np.atleast_2d(values).tolist()]
    lines = [list(map(str, columns)), *cells] if len(columns) else cells
    labels = [""] * bool(len(columns)) + (list(map(str, rows)) or [""] * len(cells))
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    print(f"\n{title}")
    for label, line in zip(labels, lines, strict=True):
        print(f"  {label:<{max(map(len, labels))}}", *map(str.rjust, line, widths), sep="  ")


def agree(claim: str, found: Any, expected: Any, tolerance: float = 1e-9) -> None:
    """Stop the lesson unless two arrays are equal to within `tolerance`."""
    assert np.shape(found) == np.shape(expected), f"{claim}: shapes {np.shape(found)}, {np.shape(expected)}"
    gap = float(np.max(np.abs(np.subtract(found, expected))))
    assert gap <= tolerance, f"{claim}: not so, they differ by up to {gap:.3g}"
    print(f"checked: {claim} (largest difference {gap:.0e})".replace("0e+00", "0"))


def new_figure(
    rows: int = 1, columns: int = 1, size: tuple[float, float] = (7, 4), **options: Any
) -> tuple[Figure, Any]:
    """Like pyplot's `subplots`, but needs no screen."""
    figure = Figure(figsize=size, layout="constrained")
    return figure, figure.subplots(rows, columns, **options)


def heat_map(
    axes: Any, values: Any, rows: Sequence[str] = (), columns: Sequence[str] = (), title: str = ""
) -> None:
    """Weights between 0 (white) and 1 (dark blue), each with its number if there is room."""
    axes.imshow(values, cmap="Blues", vmin=0, vmax=1)
    axes.set_title(title)
    axes.set_yticks(range(len(rows)), rows, parse_math=False)
    axes.set_xticks(range(len(columns)), columns, parse_math=False, rotation=90 if len(columns) > 6 else 0)
    if np.shape(values)[1] <= 6:
        for (row, column), value in np.ndenumerate(values):
            colour = "white" if value > 0.6 else "black"
            axes.text(column, row, f"{value:.2f}", ha="center", va="center", color=colour, fontsize=9)


def picture_path(file_name: str) -> Path:
    """In ./pictures, or in a temporary folder where that cannot be written."""
    try:
        PICTURES.mkdir(exist_ok=True)
        tempfile.TemporaryFile(dir=PICTURES).close()
    except OSError:
        return Path(tempfile.mkdtemp(prefix="pictures-")) / file_name
    return PICTURES.resolve() / file_name


def save(figure: Figure, name: str, shows: str) -> None:
    """Write NAME.png and say where it is. A notebook shows the picture instead, with `shows` as alt text."""
    if in_notebook():
        from IPython.display import Image, display

        figure.savefig(png := io.BytesIO(), format="png", dpi=110)
        display(Image(png.getvalue(), alt=shows))
    else:
        figure.savefig(path := picture_path(f"{name}.png"), dpi=130)
        print(f"\nsaved a picture: {path}")


def tidy_hypothesis() -> None:
    """Hypothesis keeps a cache in the working folder. Give it one that goes when the lesson ends."""
    from hypothesis.configuration import set_hypothesis_home_dir

    folder = tempfile.mkdtemp(prefix="hypothesis-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    set_hypothesis_home_dir(folder)
