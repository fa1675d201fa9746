"""What a verdict is about: a model that reads real images, and the rivals that it must beat."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from grid.analysis.experiment import SeedGroup
from grid.design import REGULARISERS, Arm
from mmt.scoring.looks import Look, level_at, with_look
from mmt.scoring.verdict import TEXT_ONLY, TUNED, Gap


class Entry(NamedTuple):
    """An arm's runs."""

    arm: Arm
    runs: SeedGroup  # at the setting that tuning chose, if any
    untuned: SeedGroup | None = None  # of a text-only arm

    @property
    def regularisers(self) -> tuple[object, ...]:
        listed = self.runs.experiment.design.systems[self.arm.system]
        return tuple(map(listed.settings.get, REGULARISERS))


@dataclass
class Candidate:
    name: str
    key: str  # under which its looks are remembered
    system: SeedGroup  # at its best setting
    settings: int = 0  # how many finished ones that was chosen from
    # By label, each rival at its best setting, after the model's own system that meets it.
    matches: dict[str, tuple[SeedGroup, SeedGroup]] = field(default_factory=dict)
    groups: list[SeedGroup] = field(default_factory=list)  # of every setting of every side
    caveats: list[str] = field(default_factory=list)  # that belong in the sentence
    warnings: list[str] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    obstacle: str = ""  # why nothing can be compared yet
    earlier: list[Look] = field(default_factory=list)
    planned: int = 0  # the most seeds that its space plans for
    has_next_look: bool = False

    @property
    def sides(self) -> list[SeedGroup]:
        return [self.system, *(rival for _, rival in self.matches.values())]

    @property
    def has_ended(self) -> bool:
        return not self.obstacle and all(group.has_ended for group in self.groups)

    @property
    def seeds(self) -> list[int]:
        """Those of this look: as many of the model's as every side has."""
        return self.system.ended_seeds[: min(len(side.ended_seeds) for side in self.sides)]

    @property
    def looks(self) -> list[Look]:
        return with_look(self.earlier, self.seeds, self.planned)

    @property
    def level(self) -> float:
        """The one-sided error that its tests may have."""
        return level_at(self.earlier, self.seeds, self.planned)

    def add_rival(self, label: str, own: list[Entry], rivals: list[Entry]) -> None:
        """Each side takes its best regularisers on validation. The model may not choose among more
        of them than its rival could."""
        finished = [entry for entry in rivals if entry.runs.done] or rivals
        offered = {entry.regularisers for entry in finished}
        tried = [entry for entry in own if entry.runs.done]
        shared = [entry for entry in tried if entry.regularisers in offered]
        model, rival = best_of(shared or own), best_of(rivals)
        self.groups += [entry.runs for entry in rivals]
        if rival.runs.done:
            self._note_unequal_choice(label, len(tried), len(shared), len(finished))
            if awaited := count_awaited(rivals):
                cause = f"{label} has no finished seed at {awaited} of its {len(rivals)} settings"
                self.gaps.append(Gap(cause))
        if label == TEXT_ONLY and (len(rivals) > 1 or rival.arm.is_tuned):
            plain = [entry for entry in rivals if entry.arm.is_plain]
            plain += [entry for entry in rivals if entry.regularisers == model.regularisers]
            if plain and plain[0].untuned:
                self.matches[label] = model.runs, plain[0].untuned
                self.groups.append(plain[0].untuned)
            if rival.runs.done and len(rivals) > 1:
                groups = [entry.runs for entry in finished]
                self.warnings += edge_warnings(label, rival.runs, groups, REGULARISERS)
            label = TUNED
        self.matches[label] = model.runs, rival.runs

    def _note_unequal_choice(self, label: str, tried: int, shared: int, offered: int) -> None:
        what = "settings of weight decay or dropout"
        if shared < tried:
            self.caveats.append(f"{label} was tried at only {shared} of the model's {tried} {what}")
        if offered > tried > 0:
            self.caveats.append(
                f"{label} took the best of {offered} {what}, and the model of {tried}"
            )


def best_of(entries: list[Entry]) -> Entry:
    return max(entries, key=lambda entry: entry.runs.merit())


def count_awaited(entries: list[Entry]) -> int:
    return sum(not (entry.runs.done or entry.runs.has_ended) for entry in entries)


def edge_warnings(
    label: str, best: SeedGroup, tried: list[SeedGroup], keys: Sequence[str]
) -> list[str]:
    warnings = []
    for key in keys:
        value, values = best.settings.get(key), {group.settings.get(key, 0) for group in tried}
        are_numbers = all(type(tried) in (int, float) for tried in values)
        if are_numbers and len(values) > 1 and value and value in (min(values), max(values)):
            warnings.append(f"The best {label} {key}, {value:g}, is at the edge of those tried.")
    return warnings
