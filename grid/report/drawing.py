"""Drawing a chart of several panels with Matplotlib, for the page and for a paper.

Each panel becomes an SVG of its own, so that a narrow screen can stack them. The whole chart also
becomes one SVG and one PDF. Panels state their own sizes, in inches, and are placed by those, since
Matplotlib's automatic layout would take most of a large report's time.

The other chart modules make the `Panel`s, and call `chart`.
"""

import io
import re
import textwrap
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

STYLE: Any = {
    "font.size": 8.5,
    "text.parse_math": False,  # A dollar sign in a user's name stays text.
    "svg.hashsalt": "mmt",  # The same results then give the same file.
    "svg.fonttype": "none",  # Text stays text, which the browser sets in any script.
    "pdf.fonttype": 42,  # TrueType. Conferences refuse the default, Type 3.
}
CHARACTERS = 56  # that fit across a panel
POINTS_IN_AN_INCH = 72
# In inches.
WIDTH = 4.2  # of a panel
LINE = 0.155  # the height of a line of text
RIGHT_MARGIN = 0.2
TITLE_SPACE = 0.2  # above and below a title, in all
TITLE_INDENT = 0.08
ABOVE_TITLE = 0.06


@dataclass(frozen=True)
class Panel:
    """One pair of axes with its title, not yet drawn, and the room that it needs in inches."""

    title: str
    draw: Callable[[Axes], None]
    height: float  # of the axes
    below: float  # under the axes, for the ticks, the label and any legend
    left: float = 0.72  # beside the axes, for the ticks and the label

    @property
    def title_lines(self) -> str:
        """The title, broken into lines that fit the panel in bold type."""
        return wrapped(self.title, CHARACTERS - 6)

    @property
    def whole_height(self) -> float:
        """The height of the title, the axes and all that is under them."""
        return TITLE_SPACE + LINE * len(self.title_lines.splitlines()) + self.height + self.below


@dataclass(frozen=True)
class Chart:
    """A chart that has been drawn, in each form that the report needs."""

    name: str  # of its files
    title: str
    caption: str
    panels: list[str]  # an SVG of each
    svg: str  # of them all
    pdf: bytes  # of them all, on one page
    across: int  # the number of panels in a row


def wrapped(text: str, width: int = CHARACTERS) -> str:
    """Break text into lines, but not at a hyphen, as in "text-only"."""
    return textwrap.fill(text, width, break_on_hyphens=False)


def chart(name: str, title: str, caption: str, panels: Sequence[Panel], across: int = 2) -> Chart:
    """Draw the panels in rows of `across`, and return them as SVG and PDF.

    `name` is that of the chart's files. The title and the caption are printed by the page.
    """
    boxes, width, height = _arranged(panels, across)
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The browser has more fonts.
        figure = Figure(figsize=(width, height))
        for panel, box in zip(panels, boxes, strict=True):
            _draw(figure, panel, box)
        pdf = _pdf(figure, title)
        svgs = [
            _svg_of_one(figure, axes, box) for axes, box in zip(figure.axes, boxes, strict=True)
        ]
    return Chart(name, title, caption, svgs, _joined(svgs, boxes, width, height), pdf, across)


def _arranged(panels: Sequence[Panel], across: int) -> tuple[list[Bbox], float, float]:
    """Return each panel's box, and the whole chart's width and height.

    All are in inches from the bottom left corner. The panels of a row line up at their tops.
    """
    rows = [panels[start : start + across] for start in range(0, len(panels), across)]
    row_heights = []
    for row in rows:
        row_heights.append(max(panel.whole_height for panel in row))
    height = sum(row_heights)

    boxes = []
    top = height
    for row, row_height in zip(rows, row_heights, strict=True):
        for column, panel in enumerate(row):
            bottom = top - panel.whole_height
            boxes.append(Bbox.from_bounds(column * WIDTH, bottom, WIDTH, panel.whole_height))
        top -= row_height
    return boxes, WIDTH * len(rows[0]), height


def _draw(figure: Figure, panel: Panel, box: Bbox) -> None:
    """Add a panel's axes, title and legend to the figure, inside its box."""
    figure_width, figure_height = figure.get_size_inches()
    axes_width = WIDTH - panel.left - RIGHT_MARGIN
    left = box.x0 + panel.left
    bottom = box.y0 + panel.below
    as_shares_of_figure = (
        left / figure_width,
        bottom / figure_height,
        axes_width / figure_width,
        panel.height / figure_height,
    )
    axes = figure.add_axes(as_shares_of_figure)

    # The title and the legend start at the box's edge. They are placed in shares of the axes.
    title_x = (TITLE_INDENT - panel.left) / axes_width
    title_y = (box.y1 - ABOVE_TITLE - bottom) / panel.height
    axes.text(
        title_x, title_y, panel.title_lines, va="top", weight="bold", transform=axes.transAxes
    )
    axes.spines[["top", "right"]].set_visible(False)
    panel.draw(axes)
    if legend := axes.get_legend():
        legend.set_bbox_to_anchor((-panel.left / axes_width, -panel.below / panel.height))


def _pdf(figure: Figure, title: str) -> bytes:
    """Return the figure as a PDF. It has no date, so the same results give the same file."""
    pdf = io.BytesIO()
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None, "Title": title})
    return pdf.getvalue()


def _svg_of_one(figure: Figure, axes: Axes, box: Bbox) -> str:
    """Return one panel as an SVG. The others are hidden, or each file would hold them all."""
    for other in figure.axes:
        other.set_visible(other is axes)
    svg = io.StringIO()
    figure.savefig(svg, format="svg", metadata={"Date": None}, bbox_inches=box)
    return svg.getvalue()


def _joined(panels: list[str], boxes: list[Bbox], width: float, height: float) -> str:
    """Nest the panels' SVGs in one, which is far quicker than drawing the whole figure again."""
    groups = []
    for svg, box in zip(panels, boxes, strict=True):
        element = svg[svg.index("<svg") :]  # without the XML declaration
        # Inside the outer SVG a unit is a point, so the panel's width and height lose their "pt".
        element = re.sub(r'(?<=\d)pt"', '"', element, count=2)
        from_left = POINTS_IN_AN_INCH * box.x0
        from_top = POINTS_IN_AN_INCH * (height - box.y1)
        groups.append(f'<g transform="translate({from_left:g} {from_top:g})">{element}</g>')

    across = f"{POINTS_IN_AN_INCH * width:g}"
    down = f"{POINTS_IN_AN_INCH * height:g}"
    size = f'width="{across}pt" height="{down}pt" viewBox="0 0 {across} {down}"'
    return f'<svg xmlns="http://www.w3.org/2000/svg" {size}>{"".join(groups)}</svg>\n'
