"""The report's figures, as SVG."""

import io
from collections import defaultdict
from dataclasses import dataclass
from statistics import mean, stdev
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from grid.analysis.seed_groups import SeedGroup
from mmt.model.extra_losses import PREFIX

MAX_LINES = 20
STYLE = {"text.parse_math": False, "font.size": 9, "svg.hashsalt": "mmt"}
CURVES = {  # keys of the history
    "gate_mean": "Mean gate on validation",
    "valid_nll": "Validation NLL",
    "valid_reward": "Validation sentence reward",
    "valid_bleu": "Validation BLEU, greedy",
    "sampled_reward": "Reward of samples",
    "explained_variance": "Share of the variance in returns that is predicted",
    "recall_at_5": "Retriever's recall at 5 on validation",
    "distinct_retrieved": "Distinct images retrieved on validation",
}
Line = dict[Any, list[float]]  # each x with the value of every seed


@dataclass(frozen=True)
class Chart:
    name: str
    title: str
    svg: str


def charts(systems: list[SeedGroup]) -> list[Chart]:
    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        return [*_weight_decay(systems), *_curves(systems)]


def _weight_decay(systems: list[SeedGroup]) -> list[Chart]:
    families: dict[str, list[SeedGroup]] = defaultdict(list)
    for system in systems:
        words = (word for word in system.name.split() if not word.startswith("weight_decay="))
        families[" ".join(words) or "all"].append(system)
    swept = {name: family for name, family in families.items() if len(family) > 1}
    found = []
    for split in dict.fromkeys(s for family in swept.values() for s in family[0].splits):
        lines = {
            name: {
                system.settings["weight_decay"]: system.values(split, "bleu") for system in family
            }
            for name, family in swept.items()
            if split in family[0].splits
        }
        found.append(_chart(f"decay-{split}", f"BLEU on {split}", "weight decay", lines, [*lines]))
    return found


def _curves(systems: list[SeedGroup]) -> list[Chart]:
    found = []
    logged = {key for system in systems for epoch in system.epochs for key in epoch.figures}
    extra = {key: key.removeprefix(PREFIX) for key in sorted(logged) if key.startswith(PREFIX)}
    titles = CURVES | {key: f"The fusion's {name} loss in training" for key, name in extra.items()}
    for key, title in titles.items():
        lines: dict[str, Line] = defaultdict(lambda: defaultdict(list))
        for system in systems:
            for epoch in system.epochs:
                if key in epoch.figures:
                    lines[system.name][epoch.epoch].append(epoch.figures[key])
        if lines:
            # Where there are colours enough, a system has the same one in every chart.
            order = [system.name for system in systems] if len(systems) <= MAX_LINES else [*lines]
            found.append(_chart(key, title, "epoch", lines, order))
    return found


def _chart(name: str, title: str, across: str, lines: dict[str, Line], order: list[str]) -> Chart:
    """Means over seeds. Weight decays are spaced evenly, since they include zero."""
    figure = Figure(figsize=(7.5, 3.2))
    axes: Any = figure.subplots()
    decays = sorted({x for line in lines.values() for x in line})
    handles = []
    for label, line in list(lines.items())[:MAX_LINES]:
        n = order.index(label)
        xs, style = sorted(line), {"color": f"C{n}", "linestyle": "-" if n < 10 else "--"}
        means = [mean(line[x]) for x in xs]
        if across == "epoch":
            handles += axes.plot(xs, means, **style)
        else:
            errors = [stdev(line[x]) if line[x][1:] else 0 for x in xs]
            places = [decays.index(x) + 0.02 * n for x in xs]
            handles.append(axes.errorbar(places, means, errors, marker="o", capsize=2, **style)[0])
    if across == "epoch":
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    else:
        axes.set_xticks(range(len(decays)), [f"{decay:g}" for decay in decays])
    if name == "gate_mean":
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        low, high = axes.get_ylim()
        minor = FuncFormatter(lambda value, _: f"{value:g}" if high < 10 * low else "")
        axes.yaxis.set_minor_formatter(minor)
    if len(lines) > MAX_LINES:
        title += f" (the first {MAX_LINES} of {len(lines)} systems)"
    axes.set(xlabel=across, title=title)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.legend(
        handles, list(lines)[:MAX_LINES], loc="upper left", bbox_to_anchor=(1, 1), frameon=False
    )
    svg = io.StringIO()
    figure.savefig(svg, format="svg", bbox_inches="tight", metadata={"Date": None})
    return Chart(name, title, svg.getvalue())
