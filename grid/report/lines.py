"""Line charts of any number of systems: a few related ones to a panel, each in its own colour.

A `Plot` holds the values, a `PanelLayout` says which lines share a panel and how each looks, and
`panels` turns the two into `Panel`s for `drawing.chart`. The systems of one experiment often have
nearly the same curve, so a line that runs under another is drawn wider, and shows on both sides.

`charts.py` and `papers/figures.py` make the plots. A *system* is one choice of all the settings
(*keys*) but the seed, and a line has a value for each of its seeds at each x.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from statistics import mean, median, stdev
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from grid.report.drawing import CHARACTERS, LINE, Panel, wrapped

MAX_LINES = 7  # in a panel
# Too many lines for one panel are split by the first of these keys in which they differ.
SPLITTING_KEYS = ("pair", "backbone", "mask", "objective", "size", "fusion", "features")
COLOURS = (
    "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#222222", "#e69f00",
    "#56b4e9", "#7b3fa0", "#8c8c8c", "#8c510a", "#a6b821", "#c2183b",
)  # fmt: skip
MARKERS = "os^DvPX"  # these tell the lines apart in grey print
MARKERS_ON_A_CURVE = 2
THINNEST = 1.2  # points
WIDENING = 1.5  # points by which a line is wider than one that covers it
NEAR = 0.015  # of the panel's height. Two lines that are closer than this cover each other
COVERED_SHARE = 0.3  # of a line's points. If more are covered, it is widened
SIDE_STEP = 0.03  # between the points of two lines at one x, so that their bars do not meet
LONGEST_TICK = 22  # characters
TICK_CHARACTERS = 44  # that fit along the axis. More are slanted
AXES_HEIGHT = 1.85  # inches
MANY_DECADES = 2.2  # a log axis that spans more has ticks only at powers of ten
FEW_DECADES = 0.9  # one that spans less has evenly spaced ticks
GREY = "#555555"

Line = dict[Any, list[float]]  # each x with the value of every seed
Style = dict[str, Any]  # Matplotlib's arguments for one line
Settings = Mapping[str, Mapping[str, Any]]  # each line's keys, by its name


class PanelLayout:
    """Which lines share a panel, and the colour of each. It holds for every chart that uses it."""

    def __init__(self, settings: Settings, display: Callable[[str], str]) -> None:
        """Deal the lines into panels, and give each line a style.

        `display` gives the text that a legend shows for a line's name.
        """
        self.settings = settings
        self.display = display
        self.groups = _in_panels(list(settings), settings)
        self._style_numbers: dict[str, int] = {}
        for group in self.groups:
            for name in group:
                self._style_numbers[name] = len(self._style_numbers)

    def of_families(self, families: Mapping[str, list[str]]) -> "PanelLayout":
        """Return a layout for lines that each join several of this layout's systems.

        `families` has the systems of each new line. The line takes the colour and marker of its
        first system, so that the reader can follow a system from chart to chart.
        """
        first_members = {family: names[0] for family, names in families.items()}
        settings = {family: self.settings[name] for family, name in first_members.items()}
        layout = PanelLayout(settings, self.display)
        for family, name in first_members.items():
            layout._style_numbers[family] = self._style_numbers[name]
        return layout

    def colour(self, name: str) -> str:
        return COLOURS[self._style_numbers[name] % len(COLOURS)]

    def marker(self, name: str) -> str:
        return MARKERS[self._style_numbers[name] % len(MARKERS)]


def _in_panels(names: list[str], settings: Settings) -> list[list[str]]:
    """Split lines into groups that each fit a panel, keeping like systems together.

    Two language pairs never share a panel, since their scores do not compare.
    """
    pairs = {settings[name].get("pair") for name in names}
    if len(names) <= MAX_LINES and len(pairs) < 2:
        return [names]
    key, alike_lines = _split_by_first_difference(names, settings)
    if key is None:
        return [names[start : start + MAX_LINES] for start in range(0, len(names), MAX_LINES)]

    groups: list[list[str]] = []
    for alike in alike_lines:
        for group in _in_panels(alike, settings):
            can_join = groups and key != "pair" and len(groups[-1]) + len(group) <= MAX_LINES
            if can_join:
                groups[-1] += group
            else:
                groups.append(list(group))
    return groups


def _split_by_first_difference(
    names: list[str], settings: Settings
) -> tuple[str | None, list[list[str]]]:
    """Return the first key in which these lines differ, and the lines that have each value.

    Return None and no lines if they all have the same settings.
    """
    for key in [*SPLITTING_KEYS, *settings[names[0]]]:
        names_by_value = defaultdict(list)
        for name in names:
            names_by_value[str(settings[name].get(key))].append(name)
        if len(names_by_value) > 1:
            return key, list(names_by_value.values())
    return None, []


@dataclass(frozen=True)
class Plot:
    """The lines of one chart, with its title and the labels of its axes."""

    title: str
    across: str  # the label of the x axis
    up: str  # and of the y axis
    lines: dict[str, Line]
    is_curve: bool = True  # or else its x are spaced evenly, and its points have error bars
    # Values that span powers of ten have a mean near their largest. So on a log scale a line is
    # the median of the seeds, in a band from their least to their greatest.
    is_log: bool = False
    stages: dict[str, dict[int, str]] = field(default_factory=dict)  # by line, where each begins
    foremost: Collection[str] = ()  # the lines that are drawn over the others

    def centres(self, name: str) -> dict[Any, float]:
        """Return the points that a line passes through. Zero has no place on a log scale."""
        if not self.is_log:
            return {x: mean(seeds) for x, seeds in self.lines[name].items()}
        medians = {x: median(seeds) for x, seeds in self.lines[name].items()}
        return {x: value for x, value in medians.items() if value > 0}

    def heights(self, name: str) -> dict[Any, float]:
        """Return a line's points as the axis spaces them, which on a log scale is by logarithm.

        These tell how close two lines look, and where a marker lies between two points.
        """
        centres = self.centres(name)
        return {x: math.log10(value) for x, value in centres.items()} if self.is_log else centres


def panels(plot: Plot, layout: PanelLayout) -> list[Panel]:
    """Return a panel for each of the layout's groups that has a line in this plot."""
    groups = []
    for group in layout.groups:
        if names := [name for name in group if name in plot.lines and plot.centres(name)]:
            groups.append(names)

    drawn = []
    for number, names in enumerate(groups, start=1):
        title = f"{plot.title} ({number} of {len(groups)})" if len(groups) > 1 else plot.title
        drawn.append(_panel(title, plot, names, layout))
    return drawn


def _panel(title: str, plot: Plot, names: list[str], layout: PanelLayout) -> Panel:
    """Return one panel of these lines, with room under it for their legend."""
    labels = [wrapped(layout.display(name), CHARACTERS - 6) for name in names]
    xs = _x_values(plot, names)
    ticks = [f"{x:g}" if type(x) is float else str(x)[-LONGEST_TICK:] for x in xs]
    longest_tick = max(map(len, ticks))
    is_slanted = not plot.is_curve and len(ticks) * (1 + longest_tick) > TICK_CHARACTERS

    def draw(axes: Axes) -> None:
        """Draw the lines, then the axes' labels, then the legend."""
        styles = _styles(plot, names, layout)
        if plot.is_curve:
            _draw_curves(axes, plot, styles)
            _draw_stage_starts(axes, plot, names)
        else:
            _draw_points(axes, plot, styles, xs)
            slant: dict[str, Any] = {"rotation": 35, "ha": "right"} if is_slanted else {}
            axes.set_xticks(range(len(xs)), ticks, **slant)
        _set_y_scale(axes, plot)
        axes.set(xlabel=plot.across, ylabel=f"{plot.up} (log scale)" if plot.is_log else plot.up)
        axes.grid(alpha=0.25)
        axes.legend(
            [Line2D([], [], **_changed(styles[name], linewidth=2)) for name in names],
            labels,
            loc="lower left",
            frameon=False,
            labelspacing=0.25,
            borderaxespad=0.2,
            handlelength=2.6,
        )

    # In inches.
    for_legend = LINE * sum(len(label.splitlines()) for label in labels) + 0.1
    for_ticks = 0.45 + (0.045 * longest_tick if is_slanted else 0)
    return Panel(title, draw, height=AXES_HEIGHT, below=for_ticks + for_legend)


def _x_values(plot: Plot, names: list[str]) -> list[Any]:
    """Return every x of these lines: in rising order if all are numbers, and else as they come."""
    distinct: dict[Any, None] = {}
    for name in names:
        distinct |= dict.fromkeys(plot.lines[name])
    are_numbers = all(type(x) in (int, float) for x in distinct)
    return sorted(distinct) if are_numbers else list(distinct)


def _styles(plot: Plot, names: list[str], layout: PanelLayout) -> dict[str, Style]:
    """Return how to draw each line, such that none is hidden by those in front of it."""
    heights = {name: plot.heights(name) for name in names}
    highest = max(max(line.values()) for line in heights.values())
    lowest = min(min(line.values()) for line in heights.values())
    near = NEAR * (highest - lowest)

    front_to_back = sorted(names, key=lambda name: name not in plot.foremost)
    widths: dict[str, float] = {}
    for name in front_to_back:
        covering = [front for front in widths if _covers(heights[front], heights[name], near)]
        widths[name] = max((widths[front] + WIDENING for front in covering), default=THINNEST)

    styles = {}
    for name in names:
        depth = front_to_back.index(name) / len(names)
        styles[name] = {
            "color": layout.colour(name),
            "marker": layout.marker(name),
            "markersize": 4.5,
            "markerfacecolor": "white",
            "linewidth": widths[name],
            "zorder": 3 - depth,  # over the grid and the bands, and under the markers
        }
    return styles


def _changed(style: Style, **changes: Any) -> Style:
    """Return a copy of a style with some of its arguments replaced."""
    return style | changes


def _covers(front: Mapping[Any, float], back: Mapping[Any, float], near: float) -> bool:
    """Return whether one line runs so close to much of another that it would hide it."""
    covered = [x for x in back if x in front and abs(front[x] - back[x]) <= near]
    return len(covered) > COVERED_SHARE * len(back)


def _draw_curves(axes: Axes, plot: Plot, styles: dict[str, Style]) -> None:
    """Draw each line by epoch, with a band for its seeds if the scale is logarithmic.

    A line has only a few markers, which are staggered so that no other line's markers cover them.
    """
    for number, (name, style) in enumerate(styles.items()):
        centres = plot.centres(name)
        xs = sorted(centres)
        if len(xs) == 1:
            # A single point has no line to widen, so its marker grows in the same way.
            size = style["markersize"] + 3 * (style["linewidth"] - THINNEST)
            axes.plot(xs, list(centres.values()), **_changed(style, markersize=size))
            continue
        axes.plot(xs, [centres[x] for x in xs], **_changed(style, marker=""))

        offset = (number + 0.5) / len(styles)
        shares = (np.arange(MARKERS_ON_A_CURVE) + offset) / MARKERS_ON_A_CURVE
        marker_xs = xs[0] + shares * (xs[-1] - xs[0])
        heights = plot.heights(name)
        marker_ys = np.interp(marker_xs, xs, [heights[x] for x in xs])
        marker_ys = 10**marker_ys if plot.is_log else marker_ys
        axes.plot(marker_xs, marker_ys, **_changed(style, linestyle="", zorder=4))

        if plot.is_log:
            _draw_band(axes, plot.lines[name], xs, style["color"])
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))


def _draw_band(axes: Axes, line: Line, xs: list[Any], colour: str) -> None:
    """Shade the range of the seeds at each x, down to the least that a log scale can show."""
    least = []
    greatest = []
    for x in xs:
        positive = [value for value in line[x] if value > 0]
        least.append(min(positive))
        greatest.append(max(positive))
    axes.fill_between(xs, least, greatest, color=colour, alpha=0.13, linewidth=0)


def _draw_stage_starts(axes: Axes, plot: Plot, names: list[str]) -> None:
    """Draw a dotted line wherever a later stage of training begins, with the stage's name."""
    epochs_by_stage = defaultdict(set)
    for name in names:
        for epoch, stage in plot.stages.get(name, {}).items():
            epochs_by_stage[stage].add(epoch)
    for stage, epochs in epochs_by_stage.items():
        for epoch in epochs:
            axes.axvline(epoch, color=GREY, linewidth=0.7, linestyle=":")
        axes.text(
            min(epochs),
            1,  # the top of the axes
            f"{stage} ",
            transform=axes.get_xaxis_transform(),
            rotation=90,
            ha="right",
            va="top",
            size=7.5,
            color=GREY,
        )


def _draw_points(axes: Axes, plot: Plot, styles: dict[str, Style], xs: list[Any]) -> None:
    """Draw each line through evenly spaced points, with the seeds' deviation as error bars."""
    for number, (name, style) in enumerate(styles.items()):
        line = plot.lines[name]
        shift = SIDE_STEP * (number - (len(styles) - 1) / 2)
        positions = [index + shift for index, x in enumerate(xs) if x in line]
        seeds = [line[x] for x in xs if x in line]
        means = [mean(values) for values in seeds]
        deviations = [stdev(values) if len(values) > 1 else 0 for values in seeds]
        axes.plot(positions, means, **_changed(style, marker=""))
        points = _changed(style, linestyle="", zorder=4)
        axes.errorbar(positions, means, deviations, capsize=2, elinewidth=1, **points)


def _set_y_scale(axes: Axes, plot: Plot) -> None:
    """Choose the y axis's scale and ticks, and write the ticks as plain numbers."""
    locator: MaxNLocator | LogLocator = MaxNLocator(5)
    if plot.is_log:
        axes.set_yscale("log")
        low, high = axes.get_ylim()
        decades = math.log10(high) - math.log10(low)
        if decades > MANY_DECADES:
            locator = LogLocator(subs=(1,), numticks=7)
        elif decades > FEW_DECADES:  # Powers of ten alone would be too few.
            locator = LogLocator(subs=(1, 2, 5), numticks=7)
        axes.yaxis.set_minor_formatter(NullFormatter())
        axes.minorticks_off()
    axes.yaxis.set_major_locator(locator)
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
