"""Where a picture may go, and writing it there."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from minitransformer import storage
from minitransformer.errors import UserError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

STILL = (".png", ".svg")
PAGE = ".html"
DPI = 150
MOST_PIXELS = 30_000_000  # a larger picture gets fewer dots an inch


def checked_output(name: storage.PathLike, suffixes: Sequence[str]) -> Path:
    path = Path(name)
    if path.is_dir():
        raise UserError(f"{path} is a folder: give a file's name, such as {path / ('picture' + suffixes[0])}")
    if path.suffix.lower() not in suffixes:
        raise UserError(f"cannot write {path}: end its name in {', '.join(suffixes[:-1])} or {suffixes[-1]}")
    if not path.parent.is_dir():
        raise UserError(f"there is no folder {path.parent}: make it first, or choose another place")
    return path


def save_figure(figure: "Figure", name: storage.PathLike) -> Path:
    """Write a .png, or an .svg whose text stays text. The same figure always gives the same bytes."""
    import matplotlib

    path = checked_output(name, STILL)
    kind = path.suffix.lower()[1:]
    dpi = min(DPI, (MOST_PIXELS / figure.get_size_inches().prod()) ** 0.5)
    with (
        matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "minitransformer"}),
        storage.replacing(path) as partial,
    ):
        figure.savefig(partial, format=kind, dpi=dpi, metadata={"Date": None} if kind == "svg" else None)
    return path
