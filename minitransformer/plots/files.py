"""Where a picture may go, and writing it there."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from minitransformer.system import writing
from minitransformer.system.errors import UserError
from minitransformer.system.outputs import PathLike, check_output, output_file

if TYPE_CHECKING:
    from matplotlib.figure import Figure

STILL = (".png", ".svg")
PAGE = ".html"
DPI = 150
MAX_PIXELS = 30_000_000  # a larger picture gets fewer dots per inch


def checked_output(name: PathLike, suffixes: Sequence[str], inputs: Iterable[PathLike] = ()) -> Path:
    path = Path(name)
    check_output(path, inputs)
    if path.suffix.lower() not in suffixes:
        raise UserError(f"cannot write {path}: end its name in {', '.join(suffixes[:-1])} or {suffixes[-1]}")
    return path


def save_figure(figure: "Figure", name: PathLike) -> Path:
    """Write a .png, or an .svg whose text stays text. The same figure always gives the same bytes."""
    import matplotlib

    path = checked_output(name, STILL)
    kind = path.suffix.lower()[1:]
    dpi = min(DPI, (MAX_PIXELS / figure.get_size_inches().prod()) ** 0.5)
    with (
        matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "minitransformer"}),
        output_file(path) as partial,
        writing.create(partial) as file,
    ):
        figure.savefig(file, format=kind, dpi=dpi, metadata={"Date": None} if kind == "svg" else None)
    return path
