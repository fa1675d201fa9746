"""Charts of several panels: each as an SVG for the page, and the whole as an SVG and a PDF."""

import io
import re
import textwrap
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

STYLE: Any = {"text.parse_math": False, "font.size": 8.5, "svg.hashsalt": "mmt"}
STYLE |= {"svg.fonttype": "none", "pdf.fonttype": 42}  # conferences refuse the default, Type 3
WIDTH, LINE = 4.2, 0.155  # inches: of a panel, and of a line of text
CHARACTERS = 56  # that fit across it


@dataclass(frozen=True)
class Panel:
    """Its sizes are in inches. A layout engine would take most of a large report's time."""

    title: str
    draw: Callable[[Any], None]  # on its axes
    height: float  # of the axes
    below: float
    left: float = 0.72

    @property
    def whole_height(self) -> float:
        return 0.2 + LINE * len(self.title_lines.splitlines()) + self.height + self.below

    @property
    def title_lines(self) -> str:
        return wrapped(self.title, CHARACTERS - 6)


@dataclass(frozen=True)
class Chart:
    name: str
    title: str
    caption: str
    panels: list[str]  # SVG
    svg: str  # of them all
    pdf: bytes  # one page
    across: int  # panels in a row


def wrapped(text: str, width: int = CHARACTERS) -> str:
    return textwrap.fill(text, width, break_on_hyphens=False)


def chart(name: str, title: str, caption: str, panels: Sequence[Panel], across: int = 2) -> Chart:
    rows = [panels[start : start + across] for start in range(0, len(panels), across)]
    heights = [max(panel.whole_height for panel in row) for row in rows]
    width, height = WIDTH * len(rows[0]), sum(heights)
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser has more fonts
        figure, places, top = Figure(figsize=(width, height)), [], height
        for row, row_height in zip(rows, heights, strict=True):
            for column, panel in enumerate(row):
                bottom = top - panel.whole_height
                places.append(Bbox.from_bounds(column * WIDTH, bottom, WIDTH, panel.whole_height))
                _draw(figure, panel, places[-1])
            top -= row_height
        pdf = _pdf(figure, title)
        svgs = [_svg_of_one(figure, axes, at) for axes, at in zip(figure.axes, places, strict=True)]
    return Chart(name, title, caption, svgs, _joined(svgs, places, width, height), pdf, across)


def _draw(figure: Figure, panel: Panel, place: Bbox) -> None:
    (width, height), across = figure.get_size_inches(), WIDTH - panel.left - 0.2
    left, bottom = place.x0 + panel.left, place.y0 + panel.below
    axes = figure.add_axes((left / width, bottom / height, across / width, panel.height / height))
    corner = (0.08 - panel.left) / across, (place.y1 - 0.06 - bottom) / panel.height
    axes.text(*corner, panel.title_lines, va="top", weight="bold", transform=axes.transAxes)
    axes.spines[["top", "right"]].set_visible(False)
    panel.draw(axes)
    if legend := axes.get_legend():
        legend.set_bbox_to_anchor((-panel.left / across, -panel.below / panel.height))


def _pdf(figure: Figure, title: str) -> bytes:
    pdf = io.BytesIO()
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None, "Title": title})
    return pdf.getvalue()


def _svg_of_one(figure: Figure, axes: Any, place: Bbox) -> str:
    for other in figure.axes:
        other.set_visible(other is axes)
    svg = io.StringIO()
    figure.savefig(svg, format="svg", metadata={"Date": None}, bbox_inches=place)
    return svg.getvalue()


def _joined(panels: list[str], places: list[Bbox], width: float, height: float) -> str:
    parts = []
    for svg, place in zip(panels, places, strict=True):
        inner = re.sub(r'(?<=\d)pt"', '"', svg[svg.index("<svg") :], count=2)
        shift = f"{72 * place.x0:g} {72 * (height - place.y1):g}"
        parts.append(f'<g transform="translate({shift})">{inner}</g>')
    across, down = f"{72 * width:g}", f"{72 * height:g}"
    size = f'width="{across}pt" height="{down}pt" viewBox="0 0 {across} {down}"'
    return f'<svg xmlns="http://www.w3.org/2000/svg" {size}>{"".join(parts)}</svg>\n'
