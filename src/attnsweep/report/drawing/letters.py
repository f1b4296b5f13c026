"""Measuring, wrapping and outlining text, from outlines that are made once for each letter."""

import functools
import re

import numpy as np
from matplotlib.font_manager import FontProperties, findfont
from matplotlib.ft2font import FT2Font
from matplotlib.path import Path
from matplotlib.textpath import text_to_path

FONT, LINE = 11.0, 14.0  # in points: the usual size, and the distance between its lines
_UNKNOWN = "\N{REPLACEMENT CHARACTER}"


@functools.cache
def font(size: float, bold: bool) -> FontProperties:
    return FontProperties(
        family=["DejaVu Sans", "sans-serif"], size=size, weight="bold" if bold else "normal"
    )


@functools.cache
def _face(bold: bool) -> FT2Font:
    face = FT2Font(findfont(font(FONT, bold)))
    face.set_size(text_to_path.FONT_SCALE, 72)
    return face


@functools.cache
def _glyph(letter: str, bold: bool) -> tuple[float, Path]:
    """Its width and its outline, at a size of 1."""
    known = letter if _face(bold).get_char_index(ord(letter)) else _UNKNOWN
    width = _face(bold).load_char(ord(known)).linearHoriAdvance / 65536
    points, codes = text_to_path.get_text_path(font(FONT, bold), known)
    outline = Path(np.reshape(points, (-1, 2)) / text_to_path.FONT_SCALE, codes)
    return width / text_to_path.FONT_SCALE, outline


def text_width(text: str, size: float = FONT, bold: bool = False) -> float:
    return size * sum(_glyph(letter, bold)[0] for letter in text)


@functools.lru_cache(4096)
def outline(text: str, bold: bool) -> Path:
    """At a size of 1, from the left end of its baseline."""
    widths, paths = zip(*(_glyph(letter, bold) for letter in text), strict=True)
    lefts = np.cumsum([0, *widths[:-1]])
    points = [path.vertices + np.array([left, 0]) for path, left in zip(paths, lefts, strict=True)]
    return Path(np.concatenate(points), np.concatenate([path.codes for path in paths]))


def wrapped(text: str, width: float, size: float = FONT, bold: bool = False) -> list[str]:
    """A number stays with the word before it, as in "concurrency 32"."""
    lines: list[str] = []
    for paragraph in text.splitlines():
        lines.append("")
        for word in re.findall(r"[^ ]{1,48}(?: \d[^ ]{0,11}(?![^ ]))?", paragraph):
            longer = f"{lines[-1]} {word}".lstrip()
            if lines[-1] and text_width(longer, size, bold) > width:
                lines.append(word)
            else:
                lines[-1] = longer
    return lines
