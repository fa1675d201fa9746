"""Which stored system stands for each of an exhibit's, and what its reader must be told of that."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from grid.analysis.seed_groups import SeedGroup
from grid.plan import Plan
from grid.report.exhibits.described import Exhibit, Place, described
from grid.report.exhibits.stored import Stored
from grid.report.published import corpus_of, departures, recipes, shares_fusion
from grid.report.tables import mixtures
from mmt.data.split_names import multi30k_name
from mmt.scoring.gain import listed
from mmt.scoring.sentence_metrics import SENTENCE_METRICS
from mmt.trial.system_names import worded


@dataclass(frozen=True)
class Part:
    system: SeedGroup
    departures: dict[str, Any]  # from the paper's recipe

    @property
    def plan(self) -> Plan:
        return self.system.measurements.plan

    def split(self, name: str) -> str:
        """What its corpus calls one of the papers' splits."""
        return next((each for each in self.system.splits if multi30k_name(each) == name), name)

    def values(self, place: Place) -> list[float]:
        """Of each finished seed."""
        system, figure = self.system, place.figure
        if figure == "parameters":
            return [result["parameters"] for result in system.results[:1]]
        if figure == "seconds":
            rows = ([r for r in each if r.get("stage") == place.stage] for each in system.histories)
            timed = ([row["seconds"] for row in each if row.get("seconds")] for each in rows)
            return [sum(each) / len(each) for each in timed if each]
        if not place.split:
            return [system.settings[figure]]
        return system.values(self.split(place.split), figure)


class Cast:
    def __init__(self, exhibit: Exhibit, stored: Stored) -> None:
        self.exhibit, self.plan, self._stored = exhibit, stored.plan, stored
        self._found: dict[tuple[str, str], Part | None] = {}
        places = [exhibit.place(row, each) for row in exhibit.rows for each in exhibit.columns]
        named = dict.fromkeys(place.system for place in places)
        own = (self._parts(stored.own, each, pair) for each in named for pair in self.plan.pairs)
        self._own_departures = [part.departures for parts in own for part in parts]

    def _parts(self, systems: list[SeedGroup], words: str, pair: str) -> list[Part]:
        settings = f"{self.exhibit.recipe} {words}"
        return [
            Part(each, departures(each, settings))
            for each in systems
            if each.done and each.settings["pair"] == pair and shares_fusion(each, settings)
            if _kind(each.settings) == _kind(recipes(settings, pair)[0])
        ]

    def part(self, words: str, pair: str) -> Part | None:
        """The nearest to the recipe. Another space's must depart from it as one here does."""
        if (words, pair) not in self._found:
            others = self._parts(self._stored.others(self.exhibit.spaces), words, pair)
            parts = self._parts(self._stored.own, words, pair)
            parts += [each for each in others if each.departures in self._own_departures]
            self._found[words, pair] = min(parts, key=lambda p: len(p.departures), default=None)
        return self._found[words, pair]

    def lacks_metric(self, place: Place) -> bool:
        return place.figure in SENTENCE_METRICS and place.figure not in self.plan.metrics

    def notes(self, shown: list[tuple[str, Part]]) -> list[str]:
        """Of the systems that are shown, each with its label."""
        paper, systems = self.exhibit.paper, list(dict.fromkeys(p.system for _, p in shown))
        pairs = {each.settings["pair"] for each in systems}
        notes, name = [], self.plan.data.root.name
        if any(corpus_of(self.plan, pair) != self.exhibit.corpus for pair in pairs):
            notes.append(f"The corpus, {name}, is not {paper}'s, so its figures do not apply.")
        common = _shared([part.departures for _, part in shown])
        if common:
            notes.append(
                f"The recipe is not {paper}'s, so its figures do not apply: {_said(common)}."
            )
        remarks: dict[str, dict[str, None]] = defaultdict(dict)
        for label, part in shown:
            if own := {k: v for k, v in part.departures.items() if k not in common}:
                remarks[f"not {paper}'s recipe, with {_said(own)}"][label] = None
            if part.plan is not self.plan:
                remarks[f"from the space {part.plan.space.name}"][label] = None
            for remark in mixtures(part.system, systems):
                remarks[remark][label] = None
        return notes + [f"{listed([*labels])}: {remark}." for remark, labels in remarks.items()]


def _kind(settings: dict[str, Any]) -> list[Any]:
    keys = described()
    return [*map(settings.get, keys.told_by), *(bool(settings.get(k)) for k in keys.told_by_use_of)]


def _shared(each: list[dict[str, Any]]) -> dict[str, Any]:
    return {k: v for k, v in each[0].items() if all((k, v) in other.items() for other in each)}


def _said(settings: dict[str, Any]) -> str:
    return ", ".join(worded(key, value) for key, value in settings.items())
