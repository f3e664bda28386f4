"""Fonts for a user's text, which may be in any script."""

import functools
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

from minitransformer.plots.labels import is_invisible

USUAL = "DejaVu Sans"  # comes with matplotlib


def fonts_for(text: str) -> tuple[list[str], str]:
    """The families to try in turn, and the characters that none of them has."""
    signs = "".join(sign for sign in dict.fromkeys(text) if not is_invisible(sign))
    families, missing = [USUAL], _lacking(FT2Font(font_manager.findfont(USUAL)), signs)
    for path in _system_fonts() if missing else ():
        try:
            font = FT2Font(path)
            if (still := _lacking(font, missing)) == missing or not font.scalable:
                continue
            font_manager.fontManager.addfont(path)  # matplotlib's own list is as old as its cache
        except (OSError, RuntimeError, ValueError):  # a file that FreeType cannot read
            continue
        families.append(font.family_name)
        if not (missing := still):
            break
    return [*families, "sans-serif"], missing  # the last is for whatever shows an SVG


@contextmanager
def without_glyph_warnings() -> Iterator[None]:
    """matplotlib warns for each missing character, each time that it measures or draws it."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        yield


def _lacking(font: FT2Font, signs: str) -> str:
    return "".join(sign for sign in signs if not font.get_char_index(ord(sign)))


@functools.cache
def _system_fonts() -> list[str]:
    """Plain sans-serif faces first. Colour fonts are left out, since matplotlib cannot draw them."""

    def name(path: str) -> str:
        return Path(path).stem.lower()

    def rank(path: str) -> tuple[bool, bool, str]:
        styled = any(style in name(path) for style in ("bold", "italic", "oblique", "light", "thin", "mono"))
        return styled, "sans" not in name(path), name(path)

    paths = font_manager.findSystemFonts()
    return sorted((path for path in paths if not any(x in name(path) for x in ("color", "resort"))), key=rank)
