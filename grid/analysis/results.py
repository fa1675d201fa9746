"""A space's trials as they stand: which settings tuning chose, and how far each look has come.

Each step follows from the trials that are stored, so a stopped sweep needs no state to resume.
"""

from dataclasses import dataclass
from functools import cached_property

from grid.analysis.candidates import Candidate, Entry, best_of, count_awaited, edge_warnings
from grid.analysis.evidence import wants_more_seeds
from grid.analysis.experiment import Experiment, SeedGroup, trial_warnings
from grid.analysis.looks import claim_key, read_looks
from grid.design import REGULARISERS, Arm, Cell, Cells, System
from mmt.errors import unknown
from mmt.scoring.verdict import RETRAINED_CONTROLS, TEXT_ONLY, TOGETHER, TUNED, WRONG


@dataclass(frozen=True)
class Tuning:
    tried: list[SeedGroup]  # each setting, on the seeds that it has had
    chosen: SeedGroup | None  # None until every one of those has ended


@dataclass(frozen=True, eq=False)
class Results:
    """What the report, the status and MLflow read. The first two read trial folders as they go."""

    experiment: Experiment
    cells: tuple[Cell, ...]  # with those that the stored results call for next
    asked_for: dict[tuple[str, int], Cell]
    _procedure: "Procedure"

    @classmethod
    def of(cls, experiment: Experiment, cells: Cells) -> "Results":
        cells = cells.copy()
        procedure = Procedure(experiment, cells)
        if experiment.design.looks:
            procedure.advance()
        return cls(experiment, tuple(cells), dict(cells.asked_for), procedure)

    @property
    def tunings(self) -> dict[str, Tuning]:
        """By arm."""
        return self._procedure.tunings

    @property
    def candidates(self) -> list[Candidate]:
        return self._procedure.candidates

    @cached_property
    def systems(self) -> list[SeedGroup]:
        """Trials that only served to choose a setting are left out."""
        by_system: dict[System, list[Cell]] = {}
        for cell in self.cells:
            if not cell.tuning:
                by_system.setdefault(cell.system, []).append(cell)
        return list(map(self.experiment.group, by_system.values()))

    @cached_property
    def by_arm(self) -> dict[str, SeedGroup]:
        """Each arm at the setting that it chose, if it has."""
        groups = {group.system: group for group in self.systems}
        arms = self.experiment.design.arms
        chosen = {name: self._procedure.chosen(arm) for name, arm in arms.items()}
        return {name: groups[system] for name, system in chosen.items() if system in groups}

    @property
    def warnings(self) -> list[str]:
        """The warnings of the trials and the contrastive set, and of names that match nothing."""
        contrastive = self.experiment.contrastive
        of_contrastive_set = contrastive.warnings if contrastive else []
        return trial_warnings(self.systems) + of_contrastive_set + self._name_warnings()

    def _name_warnings(self) -> list[str]:
        """Return a warning for each `--name`, or entry of `names`, that renames nothing."""
        shown = [system.name for system in self.experiment.design.systems.values()]
        shown += [cell.name for cell in self.cells]
        shown += [candidate.name for candidate in self.candidates]
        words = {word for name in shown for word in name.split(" ")}
        shown += [TEXT_ONLY, TUNED, TOGETHER, WRONG, *RETRAINED_CONTROLS]
        unused = self.experiment.space.unused_names(shown)
        return [f"{unknown('name', entry, words)} It renames nothing." for entry in unused]

    def peers(self, system: SeedGroup) -> list[SeedGroup]:
        """Return the systems whose scores stand beside its own: those of its pair and its kind."""
        return [
            other
            for other in self.systems
            if other.settings["pair"] == system.settings["pair"]
            and other.is_its_own_rival == system.is_its_own_rival
        ]

    def trial_bounds(self) -> tuple[int, int]:
        """The least and the most trials that a space with looks can come to."""
        design, tuning = self.experiment.design, self.experiment.space.tuning
        first, last = design.looks[0], design.looks[-1]
        least = most = 0
        for arm in design.arms.values():
            if arm.is_tuned:
                finalists = min(tuning.finalists, len(arm.choices))
                trials = len(arm.choices) + finalists * (tuning.seeds - 1)
                least, most = least + trials, most + trials
            least += first if arm.family in self._procedure.compared else last
            most += last
            if arm.is_tuned and arm.family in self._procedure.baselines:
                most += last  # for plain text-only, unless that is the setting chosen
        return least, most


class Procedure:
    """Tuning each arm on validation, then adding fresh seeds until there is a verdict."""

    def __init__(self, experiment: Experiment, cells: Cells) -> None:
        self.experiment, self.design, self._cells = experiment, experiment.design, cells
        families = self.design.families
        self._rivals = {  # by the family of each candidate
            name: {label: rival for label, rival in arms[0].rivals.items() if rival in families}
            for name, arms in families.items()
            if arms[0].rivals
        }
        self.compared = {
            *self._rivals,
            *(r for rivals in self._rivals.values() for r in rivals.values()),
        }
        self.baselines = {
            rivals[TEXT_ONLY] for rivals in self._rivals.values() if TEXT_ONLY in rivals
        }

    def advance(self) -> None:
        """Add to the cells whatever the stored results call for."""
        _ = self.tunings, self.candidates
        for arm in self.design.arms.values():
            if arm.family not in self.compared and (system := self.chosen(arm)):
                self._cells.of(system, arm.seeds)

    @cached_property
    def tunings(self) -> dict[str, Tuning]:
        return {name: self._tune(arm) for name, arm in self.design.arms.items() if arm.is_tuned}

    @cached_property
    def candidates(self) -> list[Candidate]:
        return list(map(self._last_look, self._rivals))

    def chosen(self, arm: Arm) -> System | None:
        if not arm.is_tuned:
            return self.design.systems[arm.choices[0]]
        chosen = self.tunings[arm.system].chosen
        return chosen.system if chosen else None

    def _group(self, system: System, seeds: list[int], tuning: bool = False) -> SeedGroup:
        return self.experiment.group(self._cells.of(system, seeds, tuning))

    def _tune(self, arm: Arm) -> Tuning:
        """Every setting on one seed, and the best few on more, since one seed often misleads."""
        seeds, systems = self.design.tuning_seeds, self.design.systems
        tried = [self._group(systems[choice], seeds[:1], tuning=True) for choice in arm.choices]
        if not all(group.has_ended for group in tried):
            return Tuning(tried, None)
        best = sorted(tried, key=SeedGroup.merit, reverse=True)
        best = best[: self.experiment.space.tuning.finalists]
        finalists = {group: self._group(group.system, seeds, tuning=True) for group in best}
        has_ended = all(group.has_ended for group in finalists.values())
        chosen = max(finalists.values(), key=SeedGroup.merit) if has_ended else None
        return Tuning([finalists.get(group, group) for group in tried], chosen)

    def _last_look(self, family: str) -> Candidate:
        """A look counts only once all its trials have ended. Until then the one before stands."""
        arms = self.design.families[family]
        counts = self.design.looks or [max(len(arm.seeds) for arm in arms)]
        key = claim_key(
            self.experiment, self.design.systems[arms[0].system], self.experiment.primary
        )
        standing, earlier = None, read_looks(self.experiment.store, key)
        for seeds in counts:
            candidate = self._candidate(family, key, seeds if self.design.looks else None)
            candidate.earlier, candidate.planned = earlier, counts[-1]
            candidate.has_next_look = seeds < counts[-1]
            if not candidate.has_ended:
                return standing or candidate
            if not (candidate.has_next_look and wants_more_seeds(candidate)):
                break
            standing, earlier = candidate, candidate.looks
        return candidate

    def _entries(self, family: str, seeds: int | None, with_untuned: bool) -> list[Entry] | None:
        """On seeds that had no part in choosing a setting. None until tuning has chosen."""
        entries = []
        for arm in self.design.families[family]:
            if (system := self.chosen(arm)) is None:
                return None
            runs = untuned = self._group(system, arm.seeds[:seeds])
            if with_untuned and system.id != arm.system:
                untuned = self._group(self.design.systems[arm.system], arm.seeds[:seeds])
            entries.append(Entry(arm, runs, untuned))
        return entries

    def _candidate(self, family: str, key: str, seeds: int | None) -> Candidate:
        arms, sides = self.design.families[family], {"the model": family} | self._rivals[family]
        listed = self.design.systems[arms[0].system]
        name = self.design.name_without(listed, {*REGULARISERS, *self.design.tuned})
        found = {k: self._entries(side, seeds, k == TEXT_ONLY) for k, side in sides.items()}
        entries = {label: sides for label, sides in found.items() if sides}
        if waiting := [label for label in sides if label not in entries]:
            tuned = (self.tunings[arm.system].tried[0] for arm in arms if arm.is_tuned)
            system = next(tuned, None) or entries["the model"][0].runs
            cause = (
                "waits for its features" if system.cells[0].missing_features else "is not finished"
            )
            return Candidate(
                name, key, system, obstacle=f"the tuning of {', '.join(waiting)} {cause}"
            )

        own = entries["the model"]
        candidate = Candidate(name, key, best_of(own).runs, groups=[entry.runs for entry in own])
        candidate.settings = sum(len(entry.arm.choices) for entry in own if entry.runs.done)
        if candidate.system.done and (awaited := count_awaited(own)):
            candidate.caveats.append(f"{awaited} of the model's {len(own)} settings are missing")
        for label, side in entries.items():
            best = best_of(side)
            if tuning := self.tunings.get(best.arm.system):
                whose = label.removeprefix("the ")
                candidate.warnings += edge_warnings(
                    whose, best.runs, tuning.tried, self.design.tuned
                )
            if side is not own:
                candidate.add_rival(label, own, side)
        return candidate
