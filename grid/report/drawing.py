"""Panels of one size, saved singly for the page, side by side as one SVG, and as pages of a PDF."""

import io
import re
import textwrap
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import matplotlib
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure

STYLE = {"text.parse_math": False, "font.size": 8.5, "svg.hashsalt": "mmt", "svg.fonttype": "none"}
STYLE |= {"pdf.fonttype": 42}  # conferences refuse the default, Type 3
WIDTH, LINE = 4.2, 0.155  # inches: of a panel, and of a line of text
CHARACTERS = 56  # that fit across it


@dataclass(frozen=True)
class Chart:
    name: str
    title: str
    svg: str  # all its panels
    caption: str = ""
    panels: list[str] = field(default_factory=list)
    pdf: bytes = b""
    across: int = 2  # panels in a row


@contextmanager
def styled() -> Iterator[None]:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser has more fonts
        yield


def wrapped(text: str, width: int = CHARACTERS) -> str:
    return textwrap.fill(text, width, break_on_hyphens=False)


def panel(title: str, height: float, below: float, left: float = 0.72) -> tuple[Figure, Any]:
    """Margins are in inches. A layout engine would take most of a large report's time."""
    title = wrapped(title, CHARACTERS - 6)
    above = 0.2 + LINE * len(title.splitlines())
    whole = above + height + below
    figure = Figure(figsize=(WIDTH, whole))
    axes = figure.add_axes((left / WIDTH, below / whole, 1 - (left + 0.2) / WIDTH, height / whole))
    figure.text(0.02, 1 - 0.06 / whole, title, va="top", weight="bold")
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def chart(name: str, title: str, caption: str, figures: Iterable[Figure], across: int = 2) -> Chart:
    panels, heights, pdf = [], [], io.BytesIO()
    with PdfPages(pdf, metadata={"CreationDate": None, "Title": title}) as pages:
        for figure in figures:
            svg = io.StringIO()
            figure.savefig(svg, format="svg", metadata={"Date": None})
            pages.savefig(figure)
            panels.append(svg.getvalue())
            heights.append(72 * figure.get_figheight())
    whole = _side_by_side(panels, heights, across)
    return Chart(name, title, whole, caption, panels, pdf.getvalue(), across)


def _side_by_side(panels: list[str], heights: list[float], columns: int) -> str:
    width, parts, top = 72 * WIDTH, [], 0.0
    for first in range(0, len(panels), columns):
        for column, svg in enumerate(panels[first : first + columns]):
            inner = re.sub(r'(?<=\d)pt"', '"', svg[svg.index("<svg") :], count=2)
            parts.append(f'<g transform="translate({column * width:g} {top:g})">{inner}</g>')
        top += max(heights[first : first + columns])
    across = width * min(columns, len(panels))
    size = f'width="{across:g}pt" height="{top:g}pt" viewBox="0 0 {across:g} {top:g}"'
    return f'<svg xmlns="http://www.w3.org/2000/svg" {size}>{"".join(parts)}</svg>\n'
