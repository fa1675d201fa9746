"""Line charts of any number of systems: a few related ones to a panel, each in its own colour."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import mean, stdev
from typing import Any

from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from grid.report.drawing import CHARACTERS, LINE, Panel, wrapped

MAX_LINES = 7  # in a panel
PARTING = ("pair", "backbone", "mask", "objective", "size", "fusion", "features")
COLOURS = (
    "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#222222", "#e69f00",
    "#56b4e9", "#7b3fa0", "#8c8c8c", "#8c510a", "#a6b821", "#c2183b",
)  # fmt: skip
DASHES = ("-", (0, (5, 1.5)), (0, (1.5, 1)))  # for print in grey
MARKERS = "os^Dv"
Line = dict[Any, list[float]]  # each x with the value of every seed


class Layout:
    """Which names share a panel, and the colour of each. It holds for every chart that uses it."""

    def __init__(self, settings: dict[str, dict[str, Any]], display: Callable[[str], str]) -> None:
        self.settings, self.display = settings, display
        self.groups = _parted(list(settings), settings)
        self.places = {name: n for n, name in enumerate(x for g in self.groups for x in g)}

    def of_families(self, families: dict[str, list[str]]) -> "Layout":
        """For lines that each join several names, and keep the colour of the first."""
        layout = Layout({k: self.settings[names[0]] for k, names in families.items()}, self.display)
        layout.places = {key: self.places[names[0]] for key, names in families.items()}
        return layout

    def style(self, name: str) -> dict[str, Any]:
        n = self.places[name]
        return {"color": COLOURS[n % len(COLOURS)], "linestyle": DASHES[n % len(DASHES)]}


def _parted(names: list[str], settings: dict[str, dict[str, Any]]) -> list[list[str]]:
    if len(names) <= MAX_LINES and len({settings[name].get("pair") for name in names}) < 2:
        return [names]
    for key in [*PARTING, *settings[names[0]]]:
        kinds = defaultdict(list)
        for name in names:
            kinds[str(settings[name].get(key))].append(name)
        if len(kinds) > 1:
            break
    else:
        return [names[n : n + MAX_LINES] for n in range(0, len(names), MAX_LINES)]
    groups: list[list[str]] = []
    for group in (part for kind in kinds.values() for part in _parted(kind, settings)):
        if groups and key != "pair" and len(groups[-1] + group) <= MAX_LINES:
            groups[-1] += group
        else:
            groups.append(list(group))
    return groups


@dataclass(frozen=True)
class Plot:
    title: str
    across: str
    up: str
    lines: dict[str, Line]
    is_curve: bool = True  # or else its x are spaced evenly, and its points have bars
    is_log: bool = False
    stages: dict[str, dict[int, str]] = field(default_factory=dict)  # by line, where each begins


def panels(plot: Plot, layout: Layout) -> list[Panel]:
    groups = [[name for name in group if name in plot.lines] for group in layout.groups]
    groups = [group for group in groups if group]
    numbers = [f" ({n + 1} of {len(groups)})" for n in range(len(groups))] if groups[1:] else [""]
    return [
        _panel(plot.title + n, plot, lines, layout)
        for n, lines in zip(numbers, groups, strict=False)
    ]


def _panel(title: str, plot: Plot, names: list[str], layout: Layout) -> Panel:
    labels = [wrapped(layout.display(name), CHARACTERS - 6) for name in names]
    xs = _in_order([x for name in names for x in plot.lines[name]])
    ticks = [f"{x:g}" if type(x) is float else str(x)[-22:] for x in xs]
    longest = max(map(len, ticks))
    is_slanted = not plot.is_curve and len(ticks) * (1 + longest) > 44

    def draw(axes: Any) -> None:
        if plot.is_curve:
            handles = _curves(axes, plot, names, layout)
        else:
            handles = _points(axes, plot, names, layout, xs)
            turn = {"rotation": 35, "ha": "right"} if is_slanted else {}
            axes.set_xticks(range(len(xs)), ticks, **turn)
        _scale(axes, plot)
        axes.set(xlabel=plot.across, ylabel=f"{plot.up} (log scale)" if plot.is_log else plot.up)
        axes.grid(alpha=0.25)
        tight = {"frameon": False, "labelspacing": 0.25, "borderaxespad": 0.2, "handlelength": 2.6}
        axes.legend(handles, labels, loc="lower left", **tight)

    legend = LINE * sum(len(label.splitlines()) for label in labels) + 0.1
    slant = 0.045 * longest if is_slanted else 0
    return Panel(title, draw, height=1.85, below=0.45 + slant + legend)


def _in_order(xs: list[Any]) -> list[Any]:
    distinct = list(dict.fromkeys(xs))
    return sorted(distinct) if all(type(x) in (int, float) for x in distinct) else distinct


def _curves(axes: Any, plot: Plot, names: list[str], layout: Layout) -> list[Any]:
    handles = []
    for name in names:
        xs = sorted(line := plot.lines[name])
        dot = {"marker": "."} if len(xs) < 4 else {}
        handles += axes.plot(xs, [mean(line[x]) for x in xs], **layout.style(name), **dot)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    starts = defaultdict(list)
    for epoch, stage in (start for name in names for start in plot.stages.get(name, {}).items()):
        starts[stage].append(epoch)
    for stage, epochs in starts.items():
        for epoch in set(epochs):
            axes.axvline(epoch, color="#555555", linewidth=0.7, linestyle=":")
        place = {
            "transform": axes.get_xaxis_transform(),
            "rotation": 90,
            "ha": "right",
            "va": "top",
        }
        axes.text(min(epochs), 1, f"{stage} ", size=7.5, color="#555555", **place)
    return handles


def _points(axes: Any, plot: Plot, names: list[str], layout: Layout, xs: list[Any]) -> list[Any]:
    handles = []
    for n, name in enumerate(names):
        own = [x for x in xs if x in plot.lines[name]]
        seeds = [plot.lines[name][x] for x in own]
        places = [xs.index(x) + 0.03 * (n - (len(names) - 1) / 2) for x in own]
        errors = [stdev(values) if values[1:] else 0 for values in seeds]
        style = layout.style(name) | {"marker": MARKERS[layout.places[name] % len(MARKERS)]}
        drawn = axes.errorbar(places, list(map(mean, seeds)), errors, ms=3.5, capsize=2, **style)
        handles.append(drawn[0])
    return handles


def _scale(axes: Any, plot: Plot) -> None:
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    if not plot.is_log:
        return axes.yaxis.set_major_locator(MaxNLocator(5))
    axes.set_yscale("log")
    low, high = axes.get_ylim()
    decades = math.log10(high / low)
    ticks = LogLocator(subs=(1,) if decades > 2.2 else (1, 2, 5), numticks=7)
    axes.yaxis.set_major_locator(ticks if decades > 0.9 else MaxNLocator(5))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.minorticks_off()
