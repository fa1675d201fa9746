"""How a verdict is reached: tune each system on validation, then add seeds until it is settled.

An *arm* is a system as the space lists it. If the space has `tune`, each arm first tries several
values of those keys, on seeds that serve only for that choice. The model and its rivals then run on
fresh seeds. If the space has `looks`, they get more seeds for as long as the verdict is open.

Each step follows from the trials that are stored, so a stopped sweep needs no state to resume.

A *verdict* says whether a model gains from its image, by comparing it with its *rivals*: text-only,
and copies trained on noise or on shuffled images. A *look* is a verdict at one number of seeds, and
is *open* if it is inconclusive. The *space* is the YAML file of the experiment, and the *sweep* is
what runs it. A *cell* is a system with one seed, and a *trial* is its run. To *ask for* a cell is
to add it to those that the sweep will run. `results.py` is the caller.
"""

from dataclasses import dataclass
from functools import cached_property

from grid.analysis.candidates import ArmRuns, Candidate, best_of, count_awaited, edge_warnings
from grid.analysis.evidence import wants_more_seeds
from grid.analysis.experiment import Experiment, SeedGroup
from grid.analysis.looks import claim_key, read_looks
from grid.design import REGULARISERS, Arm, Cells, System
from mmt.scoring.verdict import TEXT_ONLY

MODEL = "model"  # the label of the model's own side, among those of its rivals


@dataclass(frozen=True)
class Tuning:
    """How far one arm's tuning has come."""

    tried: list[SeedGroup]  # each setting, on the seeds that it has had
    chosen: SeedGroup | None  # None until every one of those has ended


class Procedure:
    """Follows the procedure as far as the stored trials allow, and asks `cells` for what it needs.

    It goes by *families*. The arms of a family differ only in their weight decay and dropout, and
    count as one model, or one rival, that takes the best of them.
    """

    def __init__(self, experiment: Experiment, cells: Cells) -> None:
        self.experiment = experiment
        self.design = experiment.design
        self._cells = cells
        self._rivals = self._rivals_by_model()
        # The families that have a part in some verdict, and the text-only ones among them.
        self.compared = set(self._rivals)
        self.baselines = set()
        for rivals in self._rivals.values():
            self.compared.update(rivals.values())
            if TEXT_ONLY in rivals:
                self.baselines.add(rivals[TEXT_ONLY])

    def _rivals_by_model(self) -> dict[str, dict[str, str]]:
        """For each family that gets a verdict, find the families of its rivals, by their label."""
        families = self.design.families
        rivals_by_model = {}
        for family, arms in families.items():
            possible = arms[0].rivals
            if possible:
                in_space = {label: rival for label, rival in possible.items() if rival in families}
                rivals_by_model[family] = in_space
        return rivals_by_model

    def advance(self) -> None:
        """Ask for every cell that the stored results call for next, so that the sweep runs it."""
        # Working these out asks for the cells of each step that has been reached.
        _ = self.tunings
        _ = self.candidates
        # An arm with no part in a verdict has no reason to stop early, and gets all its seeds.
        for arm in self.design.arms.values():
            system = self.chosen(arm)
            if system and arm.family not in self.compared:
                self._cells.of(system, arm.seeds)

    def _group(self, system: System, seeds: list[int], tuning: bool = False) -> SeedGroup:
        """Ask for a system's cells with these seeds, and read how far they have come."""
        return self.experiment.group(self._cells.of(system, seeds, tuning))

    # Tuning

    @cached_property
    def tunings(self) -> dict[str, Tuning]:
        """The tuning of each arm that has any, by the arm's id."""
        return {name: self._tune(arm) for name, arm in self.design.arms.items() if arm.is_tuned}

    def chosen(self, arm: Arm) -> System | None:
        """Return an arm's system at the values that tuning chose, or None until it has chosen.

        An arm without tuning has just one system.
        """
        if not arm.is_tuned:
            return self.design.systems[arm.choices[0]]
        winner = self.tunings[arm.system].chosen
        return winner.system if winner else None

    def _tune(self, arm: Arm) -> Tuning:
        """Ask for an arm's tuning trials, and return how far they have come.

        Every setting is tried on one seed. The best few then get more seeds, since a single seed
        often misleads.
        """
        seeds = self.design.tuning_seeds
        first_round = []
        for choice in arm.choices:
            first_round.append(self._group(self.design.systems[choice], seeds[:1], tuning=True))
        if not all(group.has_ended for group in first_round):
            return Tuning(first_round, chosen=None)

        best_first = sorted(first_round, key=SeedGroup.merit, reverse=True)
        finalists = {}  # each with all the tuning seeds, by its group of the first round
        for group in best_first[: self.experiment.space.tuning.finalists]:
            finalists[group] = self._group(group.system, seeds, tuning=True)
        tried = [finalists.get(group, group) for group in first_round]
        if not all(group.has_ended for group in finalists.values()):
            return Tuning(tried, chosen=None)
        return Tuning(tried, chosen=max(finalists.values(), key=SeedGroup.merit))

    # Looks

    @cached_property
    def candidates(self) -> list[Candidate]:
        """Each model that gets a verdict, with its rivals, at the latest look that stands."""
        return [self._latest_look(family) for family in self._rivals]

    def _latest_look(self, family: str) -> Candidate:
        """Go through a model's looks for as long as its verdict is open, and return the last.

        A look counts only once all its trials have ended. Until then the one before it stands.
        """
        arms = self.design.families[family]
        seed_counts = self.design.looks or [max(len(arm.seeds) for arm in arms)]
        key = claim_key(self.experiment, self._as_listed(arms[0]), self.experiment.primary)
        earlier = read_looks(self.experiment.store, key)
        standing = None
        for seed_count in seed_counts:
            # Without looks, a rival may list more seeds than the model, and keeps them all.
            most_seeds = seed_count if self.design.looks else None
            candidate = self._candidate(family, key, most_seeds)
            candidate.earlier = earlier
            candidate.planned = seed_counts[-1]
            candidate.has_next_look = seed_count < seed_counts[-1]
            if not candidate.has_ended:
                return standing or candidate
            if not (candidate.has_next_look and wants_more_seeds(candidate)):
                break
            standing = candidate
            earlier = candidate.looks
        return candidate

    def _as_listed(self, arm: Arm) -> System:
        """Return an arm's system before any tuning."""
        return self.design.systems[arm.system]

    def _candidate(self, family: str, key: str, most_seeds: int | None) -> Candidate:
        """Gather a model and its rivals for one look, with at most `most_seeds` seeds each.

        `key` names the model's stored looks. While any side is still being tuned, the candidate has
        no rivals, and its `obstacle` says why.
        """
        as_listed = self._as_listed(self.design.families[family][0])
        name = self.design.name_without(as_listed, {*REGULARISERS, *self.design.tuned})

        sides = {}  # by label, the arms of each side whose tuning has ended
        still_tuning = []
        for label, its_family in ({MODEL: family} | self._rivals[family]).items():
            arms = self._fresh_runs(its_family, most_seeds, with_untuned=label == TEXT_ONLY)
            if arms:
                sides[label] = arms
            else:
                still_tuning.append("the model" if label == MODEL else label)
        if still_tuning:
            model = self._first_tuning_trial(family) or sides[MODEL][0].runs
            state = "waits for its features" if model.waits_for_features else "is not finished"
            obstacle = f"the tuning of {', '.join(still_tuning)} {state}"
            return Candidate(name, key, model, obstacle=obstacle)

        candidate = self._without_rivals(name, key, sides[MODEL])
        for label, arms in sides.items():
            candidate.warnings += self._tuning_warnings(label, best_of(arms))
            if label != MODEL:
                candidate.add_rival(label, sides[MODEL], arms)
        return candidate

    def _fresh_runs(
        self, family: str, most_seeds: int | None, with_untuned: bool
    ) -> list[ArmRuns] | None:
        """Ask for each arm of a family on its first seeds, which had no part in its tuning.

        Return None until the tuning of every arm has ended. `with_untuned` also asks for each arm
        as it is without tuning.
        """
        arms = []
        for arm in self.design.families[family]:
            system = self.chosen(arm)
            if system is None:
                return None
            seeds = arm.seeds[:most_seeds]
            runs = self._group(system, seeds)
            untuned = runs
            if with_untuned and system.id != arm.system:
                untuned = self._group(self._as_listed(arm), seeds)
            arms.append(ArmRuns(arm, runs, untuned))
        return arms

    def _first_tuning_trial(self, family: str) -> SeedGroup | None:
        """Return the first setting that a model tries, which stands for it until it has chosen.

        Return None if no arm of the family is tuned.
        """
        for arm in self.design.families[family]:
            if arm.is_tuned:
                return self.tunings[arm.system].tried[0]
        return None

    def _without_rivals(self, name: str, key: str, model_arms: list[ArmRuns]) -> Candidate:
        """Begin a candidate with the model at its best setting.

        It also counts the settings that the model chose from, and notes any that are still missing.
        """
        candidate = Candidate(name, key, best_of(model_arms).runs)
        for model in model_arms:
            candidate.groups.append(model.runs)
            if model.runs.done_cells:
                candidate.settings += len(model.arm.choices)
        awaited = count_awaited(model_arms)
        if candidate.system.done_cells and awaited:
            candidate.caveats.append(
                f"{awaited} of the model's {len(model_arms)} settings are missing"
            )
        return candidate

    def _tuning_warnings(self, label: str, best: ArmRuns) -> list[str]:
        """Warn if tuning chose, for one side of a verdict, a value at the edge of those tried."""
        tuning = self.tunings.get(best.arm.system)
        if tuning is None:
            return []
        return edge_warnings(label, best.runs, tuning.tried, self.design.tuned)
