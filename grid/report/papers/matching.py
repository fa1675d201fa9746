"""Find which of our stored systems stands for each system of a paper's table or figure.

Such a table or figure is an *exhibit*, and a `Place` says what one of its cells shows. A *system*
is one choice of all the settings but the seed, and a `SeedGroup` holds its runs. A *space* is the
YAML file of an experiment, and a *launch* is one run of a space.

The paper's system is named by its *words*, such as `fusion=gated`, which stand for a *recipe*: all
the settings that the paper used. A system of ours *matches* if it is the same kind of system. Its
*departures* are the settings in which it still differs from that recipe (see
`grid/papers/recipes.py`), and the caption must tell them.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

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

QUICK = "-quick"  # ends the name of a space that shows the exhibits of the full one
Departures = dict[str, Any]


class StoredSystems:
    """The systems that exhibits can draw on: this experiment's, and other spaces' in its folder.

    A paper's table may have rows from several spaces. Each other space is read once, when needed.
    """

    def __init__(self, results: Results) -> None:
        self.experiment = results.experiment
        self.own = results.systems
        self.space = self.experiment.space.name.removesuffix(QUICK)
        self._of_space = cache(self._read_space)

    def others(self, spaces: list[str]) -> list[SeedGroup]:
        """List the usable systems of these spaces and of their quick forms, but not of this space.

        A system is usable if it has a finished run on the same text as this experiment.
        """
        systems = []
        for name in spaces:
            if name != self.space:
                systems += self._of_space(name)
                systems += self._of_space(name + QUICK)
        return systems

    def _read_space(self, name: str) -> list[SeedGroup]:
        """List the usable systems of every launch of a space, with the newest launch's first."""
        systems = []
        for launch in recorded_launches(self.experiment.store, name):
            systems += self._read_launch(launch)
        return systems

    def _read_launch(self, launch: Launch) -> list[SeedGroup]:
        """List a launch's systems that have a finished seed, on this experiment's very text.

        A launch that cannot be read gives none, with a message, so that it does not stop this
        report.
        """
        experiment = self.experiment
        pairs_with_our_text = [
            pair
            for pair, digests in experiment.digests.items()
            if launch.digests.get(pair) == digests
        ]
        if not pairs_with_our_text:
            return []

        metrics = [name for name in experiment.measures if name in SENTENCE_METRICS]
        try:
            systems = recorded_results(launch, experiment.store, metrics).systems
        except InputError as error:
            say(f"The papers' tables leave out {launch.folder.name}: {describe(error)}")
            return []
        finished = [group for group in systems if group.done_cells]
        return [group for group in finished if group.settings["pair"] in pairs_with_our_text]


@dataclass(frozen=True)
class Match:
    """One of our systems that stands for one of a paper's."""

    system: SeedGroup
    departures: Departures

    def split(self, name: str) -> str:
        """Return what this system's corpus calls the split that `exhibits.yaml` gives this name."""
        for split in self.system.splits:
            if multi30k_name(split) == name:
                return split
        return name

    def values(self, place: Place) -> list[float]:
        """Return the values behind one cell: a score or a time for each finished seed.

        A count of parameters or a setting is the same for all seeds, and is returned once.
        """
        system = self.system
        if place.figure == "parameters":
            return [result["parameters"] for result in system.results[:1]]
        if place.figure == "seconds":
            return self._seconds_an_epoch(place.stage)
        if not place.split:  # The cell shows one of the system's settings.
            return [system.settings[place.figure]]
        return system.values(self.split(place.split), place.figure)

    def _seconds_an_epoch(self, stage: str) -> list[float]:
        """Return the mean time of an epoch of one stage, for each seed that went through it."""
        means = []
        for history in self.system.histories:
            rows = [row for row in history if row.get("stage") == stage]
            seconds = [row["seconds"] for row in rows if row.get("seconds")]
            if seconds:
                means.append(sum(seconds) / len(seconds))
        return means


class LabelledMatch(NamedTuple):
    """A system that an exhibit shows, with the label of its row or its line."""

    label: str
    match: Match


class Matches:
    """Finds the systems of one exhibit, and says what its reader must be told of them.

    `of(words, pair)` returns the match for one of the paper's systems, or None if we have none.
    """

    def __init__(self, exhibit: Exhibit, stored: StoredSystems) -> None:
        self.exhibit = exhibit
        self.experiment = stored.experiment
        self._stored = stored
        self.of = cache(self._nearest)
        self._own_departures = self._departures_of_own_systems()

    def _departures_of_own_systems(self) -> list[Departures]:
        """List how each of this experiment's finished systems departs from the paper's recipe.

        `_nearest` takes a system from another space only if its departures are in this list.
        """
        recipes = {self.exhibit.recipe_of(words) for words in self.exhibit.systems()}
        departures = []
        for group in self._stored.own:
            if group.done_cells:
                by_recipe = group.system.departures
                departures += [by_recipe[recipe] for recipe in recipes if recipe in by_recipe]
        return departures

    def _nearest(self, words: str, pair: str) -> Match | None:
        """Return the matching system that departs least from the recipe.

        Another space's system counts only if it departs just as one of this experiment's does, so
        that a quick run and a full one never share a table.
        """
        candidates = self._matches_among(self._stored.own, words, pair)
        other_systems = self._stored.others(self.exhibit.spaces)
        for match in self._matches_among(other_systems, words, pair):
            if match.departures in self._own_departures:
                candidates.append(match)
        return min(candidates, key=lambda match: len(match.departures), default=None)

    def _matches_among(self, systems: list[SeedGroup], words: str, pair: str) -> list[Match]:
        """List those of these systems that are of this recipe's kind, with runs on this pair."""
        recipe = self.exhibit.recipe_of(words)
        matches = []
        for group in systems:
            departures = group.system.departures.get(recipe)  # None if it is of another kind
            if departures is not None and group.done_cells and group.settings["pair"] == pair:
                matches.append(Match(group, departures))
        return matches

    def lacks_metric(self, place: Place) -> bool:
        """Say whether a cell shows a metric that this report was not asked to compute."""
        return place.figure in SENTENCE_METRICS and place.figure not in self.experiment.measures

    def notes(self, shown: list[LabelledMatch]) -> list[str]:
        """Return the caption's sentences on how these systems differ from the paper's."""
        notes = []
        pairs = {match.system.settings["pair"] for _, match in shown}
        if any(corpus_of(self.experiment, pair) != self.exhibit.corpus for pair in pairs):
            corpus = self.experiment.data.name
            notes.append(f"The corpus, {corpus}, is not the paper's, so its figures do not apply.")
        common = _shared([match.departures for _, match in shown])
        if common:
            differences = _departures_text(common)
            notes.append(
                f"The recipe is not the paper's, so its figures do not apply: {differences}."
            )

        systems = list(dict.fromkeys(match.system for _, match in shown))
        labels_by_remark: dict[str, list[str]] = defaultdict(list)
        for label, match in shown:
            for remark in self._remarks(match, common, systems):
                if label not in labels_by_remark[remark]:
                    labels_by_remark[remark].append(label)
        for remark, labels in labels_by_remark.items():
            notes.append(f"{listed(labels)}: {remark}.")
        return notes

    def _remarks(self, match: Match, common: Departures, systems: list[SeedGroup]) -> list[str]:
        """List what sets one system apart from the other `systems` of the exhibit."""
        remarks = []
        own_departures = {
            key: value for key, value in match.departures.items() if key not in common
        }
        if own_departures:
            remarks.append(f"not the paper's recipe, with {_departures_text(own_departures)}")
        if match.system.experiment is not self.experiment:
            remarks.append(f"from the space {match.system.experiment.space.name}")
        return remarks + mixtures(match.system, systems)


def _shared(of_each_system: list[Departures]) -> Departures:
    """Return the departures that every system has, with the same value.

    The caption tells these once, and not for each system.
    """
    shared = {}
    for key, value in of_each_system[0].items():
        if all(key in other and other[key] == value for other in of_each_system):
            shared[key] = value
    return shared


def _departures_text(departures: Departures) -> str:
    """List departures for a caption, each as its setting and our value."""
    return ", ".join(worded(key, value) for key, value in departures.items())
