"""Which stored system stands for each of an exhibit's, and what its reader must be told of that."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from typing import Any

from grid.analysis.experiment import SeedGroup
from grid.analysis.results import Results
from grid.papers.exhibits import Exhibit, Place
from grid.papers.published import corpus_of
from grid.records import recorded_results
from grid.report.tables import mixtures
from mmt.data.names import multi30k_name
from mmt.errors import InputError, describe
from mmt.scoring.sentence_metrics import SENTENCE_METRICS
from mmt.store.launches import Launch, recorded_launches
from mmt.store.names import worded
from mmt.support.console import listed, say

QUICK = "-quick"  # such a space shows the exhibits of the full one


class StoredSystems:
    """Those that an exhibit can draw on: this space's, and those of its other spaces."""

    def __init__(self, results: Results) -> None:
        self.experiment, self.own = results.experiment, results.systems
        self.space = self.experiment.space.name.removesuffix(QUICK)
        self._of_space = cache(self._read_space)

    def others(self, spaces: list[str]) -> list[SeedGroup]:
        """Those with a finished seed and this space's text, the newest launch's first."""
        names = (name + end for name in spaces if name != self.space for end in ("", QUICK))
        return [system for name in names for system in self._of_space(name)]

    def _read_space(self, name: str) -> list[SeedGroup]:
        launches = recorded_launches(self.experiment.store, name)
        return [system for launch in launches for system in self._read(launch)]

    def _read(self, launch: Launch) -> list[SeedGroup]:
        experiment = self.experiment
        pairs = [
            pair
            for pair, digests in experiment.digests.items()
            if launch.texts.get(pair) == digests
        ]
        if not pairs:
            return []
        metrics = [name for name in experiment.measures if name in SENTENCE_METRICS]
        try:
            systems = recorded_results(launch, experiment.store, metrics).systems
        except InputError as error:
            say(f"The papers' tables leave out {launch.folder.name}: {describe(error)}")
            return []
        return [system for system in systems if system.done and system.settings["pair"] in pairs]


@dataclass(frozen=True)
class Match:
    """A system that stands for one of a paper's."""

    system: SeedGroup
    departures: dict[str, Any]  # from the paper's recipe

    def split(self, name: str) -> str:
        """What its corpus calls one of the papers' splits."""
        return next((split for split in self.system.splits if multi30k_name(split) == name), name)

    def values(self, place: Place) -> list[float]:
        """Of each finished seed."""
        system, figure = self.system, place.figure
        if figure == "parameters":
            return [result["parameters"] for result in system.results[:1]]
        if figure == "seconds":
            rows = (
                [r for r in history if r.get("stage") == place.stage]
                for history in system.histories
            )
            timed = ([row["seconds"] for row in epochs if row.get("seconds")] for epochs in rows)
            return [sum(seconds) / len(seconds) for seconds in timed if seconds]
        if not place.split:
            return [system.settings[figure]]
        return system.values(self.split(place.split), figure)


class Matches:
    def __init__(self, exhibit: Exhibit, stored: StoredSystems) -> None:
        self.exhibit, self.experiment, self._stored = exhibit, stored.experiment, stored
        self.of = cache(self._nearest)
        recipes = [exhibit.recipe_of(system) for system in exhibit.systems()]
        own = [system.system.departures for system in stored.own if system.done]
        self._own_departures = [
            found[recipe] for found in own for recipe in recipes if recipe in found
        ]

    def _among(self, systems: list[SeedGroup], words: str, pair: str) -> list[Match]:
        recipe = self.exhibit.recipe_of(words)
        return [
            Match(system, system.system.departures[recipe])
            for system in systems
            if system.done
            and system.settings["pair"] == pair
            and recipe in system.system.departures
        ]

    def _nearest(self, words: str, pair: str) -> Match | None:
        """The nearest to the recipe. Another space's must depart from it as one here does."""
        others = self._among(self._stored.others(self.exhibit.spaces), words, pair)
        found = self._among(self._stored.own, words, pair)
        found += [match for match in others if match.departures in self._own_departures]
        return min(found, key=lambda match: len(match.departures), default=None)

    def lacks_metric(self, place: Place) -> bool:
        return place.figure in SENTENCE_METRICS and place.figure not in self.experiment.measures

    def notes(self, shown: list[tuple[str, Match]]) -> list[str]:
        """Of the systems that are shown, each with its label."""
        experiment, systems = self.experiment, list(dict.fromkeys(m.system for _, m in shown))
        pairs, notes = {system.settings["pair"] for system in systems}, []
        if any(corpus_of(experiment, pair) != self.exhibit.corpus for pair in pairs):
            corpus = experiment.data.name
            notes.append(f"The corpus, {corpus}, is not the paper's, so its figures do not apply.")
        if common := _shared([match.departures for _, match in shown]):
            notes.append(
                f"The recipe is not the paper's, so its figures do not apply: {_said(common)}."
            )
        remarks: dict[str, dict[str, None]] = defaultdict(dict)
        for label, match in shown:
            if own := {key: value for key, value in match.departures.items() if key not in common}:
                remarks[f"not the paper's recipe, with {_said(own)}"][label] = None
            if match.system.experiment is not experiment:
                remarks[f"from the space {match.system.experiment.space.name}"][label] = None
            for remark in mixtures(match.system, systems):
                remarks[remark][label] = None
        return notes + [f"{listed([*labels])}: {remark}." for remark, labels in remarks.items()]


def _shared(dicts: list[dict[str, Any]]) -> dict[str, Any]:
    return {k: v for k, v in dicts[0].items() if all((k, v) in other.items() for other in dicts)}


def _said(settings: dict[str, Any]) -> str:
    return ", ".join(worded(key, value) for key, value in settings.items())
