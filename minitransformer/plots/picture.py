"""A matplotlib figure that needs no screen, shows itself in a notebook, and draws text in any script."""

import functools
import io
import logging
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from matplotlib import font_manager, rcParams
from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.textpath import text_to_path
from matplotlib.transforms import Bbox

from minitransformer.plots.labels import is_invisible
from minitransformer.plots.style import INK

log = logging.getLogger(__name__)

DEFAULT_FONT = "DejaVu Sans"  # comes with matplotlib
POINTS = 72  # in an inch


@contextmanager
def _no_glyph_warnings() -> Iterator[None]:
    """matplotlib warns for each missing character, each time that it measures or draws it."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        yield


class Picture(Figure):
    """`text` is all of the user's text that it will show. Draw that with the keywords in `style`."""

    def __init__(self, text: str = "", **options: Any) -> None:
        super().__init__(facecolor="white", **options)
        families, self._missing = _fonts_for(text)
        # Text is drawn as it was typed: `$x_1$` is not a formula.
        self.style: dict[str, Any] = {"family": families, "color": INK, "parse_math": False, "usetex": False}

    @_no_glyph_warnings()
    def measure(self, texts: Iterable[str], size: float) -> list[float]:
        """The width in inches of each text, at a font size of `size` points."""
        font = font_manager.FontProperties(family=self.style["family"], size=size)
        return [text_to_path.get_text_width_height_descent(text, font, False)[0] / POINTS for text in texts]

    @_no_glyph_warnings()
    def draw(self, renderer: RendererBase) -> None:
        # An SVG that keeps its text is drawn later, with the fonts of whatever shows it.
        keeps_text = self.canvas.get_default_filetype() == "svg" and rcParams["svg.fonttype"] == "none"
        if self._missing and not keeps_text:
            names = ", ".join(f"{char} (U+{ord(char):04X})" for char in self._missing[:3])
            more = f" and {len(self._missing) - 3} more" if len(self._missing) > 3 else ""
            log.warning(
                f"no installed font can draw {names}{more}, so the picture shows boxes: save it as .svg, "
                "or install a font such as Noto Sans for the script, or Symbola for emoji"
            )
            self._missing = []
        super().draw(renderer)

    @_no_glyph_warnings()
    def get_tightbbox(self, *args: Any, **kwargs: Any) -> Bbox:
        return super().get_tightbbox(*args, **kwargs)

    def _repr_png_(self) -> bytes:
        self.savefig(png := io.BytesIO(), format="png", dpi=100)
        return png.getvalue()


def _fonts_for(text: str) -> tuple[list[str], list[str]]:
    """The font families to try in turn, and the characters that none of them has."""
    families, font = [DEFAULT_FONT], FT2Font(font_manager.findfont(DEFAULT_FONT))
    missing = [char for char in dict.fromkeys(text) if not (is_invisible(char) or _has(font, char))]
    for path in _system_fonts() if missing else ():
        with suppress(OSError, RuntimeError, ValueError):  # a file that FreeType cannot read
            font = FT2Font(path)
            if font.scalable and any(_has(font, char) for char in missing):
                font_manager.fontManager.addfont(path)  # it may be newer than matplotlib's cached list
                families.append(font.family_name)
                missing = [char for char in missing if not _has(font, char)]
        if not missing:
            break
    return [*families, "sans-serif"], missing  # the last family is for whatever shows an SVG


def _has(font: FT2Font, char: str) -> bool:
    return font.get_char_index(ord(char)) != 0


@functools.cache
def _system_fonts() -> list[str]:
    """Plain sans-serif faces first. Colour fonts are left out, since matplotlib cannot draw them."""
    fonts = [(Path(path).stem.lower(), path) for path in font_manager.findSystemFonts()]
    styled = re.compile("bold|italic|oblique|light|thin|mono")
    fonts.sort(key=lambda font: (bool(styled.search(font[0])), "sans" not in font[0], font[0]))
    return [path for name, path in fonts if not re.search("color|resort", name)]
