"""A matplotlib figure that needs no screen, shows itself in a notebook, and keeps a user's text as text."""

import io
import logging
from typing import Any

import matplotlib
from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from minitransformer.plots.fonts import fonts_for, without_glyph_warnings

log = logging.getLogger(__name__)


class Picture(Figure):
    _missing = ""

    def text_style(self, text: str) -> dict[str, Any]:
        """Keywords with which any part of `text` is drawn as it was typed: `$x_1$` is not a formula."""
        families, self._missing = fonts_for(text)
        return {"fontfamily": families, "parse_math": False, "usetex": False}

    def draw(self, renderer: RendererBase) -> None:
        # An SVG that keeps its text is drawn later, with the fonts of whatever shows it.
        as_text = (
            self.canvas.get_default_filetype() == "svg" and matplotlib.rcParams["svg.fonttype"] == "none"
        )
        if self._missing and not as_text:
            names = ", ".join(f"{sign} (U+{ord(sign):04X})" for sign in self._missing[:3])
            more = f" and {len(self._missing) - 3} more" if len(self._missing) > 3 else ""
            log.warning(
                f"no installed font can draw {names}{more}, so the picture shows boxes: save it as .svg, "
                "or install a font such as Noto Sans for the script, or Symbola for emoji"
            )
            self._missing = ""
        with without_glyph_warnings():
            super().draw(renderer)

    def get_tightbbox(self, *args: Any, **kwargs: Any) -> Bbox:
        with without_glyph_warnings():
            return super().get_tightbbox(*args, **kwargs)

    def _repr_png_(self) -> bytes:
        self.savefig(png := io.BytesIO(), format="png", dpi=100)
        return png.getvalue()
