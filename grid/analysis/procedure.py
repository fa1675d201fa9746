"""Tuning each arm on validation, then adding fresh seeds until there is a verdict.

Each step follows from the trials that are stored, so a stopped sweep needs no state to resume.
"""

from dataclasses import dataclass

from grid.analysis.evidence import weigh
from grid.analysis.ideas import TEXT_ONLY, TUNED, Idea, edge_warnings, reads_real_images, rival_keys
from grid.analysis.measurements import Measurements
from grid.analysis.seed_groups import SeedGroup
from grid.plan import Arm, Key, Plan


@dataclass(frozen=True)
class Tuning:
    tried: list[SeedGroup]  # each setting, on the seeds that it has had
    chosen: SeedGroup | None  # None until every one of those has ended


class Procedure:
    def __init__(self, plan: Plan, measurements: Measurements | None = None) -> None:
        self.plan, self.measurements = plan, measurements or Measurements(plan)
        self.tunings: dict[Key, Tuning] = {}
        self._seeds: dict[Key, int] = {}  # how many fresh ones each arm has been given

    def advance(self) -> list[Idea]:
        """Add to the plan whatever the stored results call for. Returns the ideas as they stand."""
        plan = self.plan
        self.tunings = {k: self._tune(arm) for k, arm in plan.arms.items() if arm.is_tuned}
        ideas = [self._confirm(key, rivals) for key, rivals in self._ideas().items()]
        for key in plan.arms.keys() - self._in_ideas():
            self._fresh(key, len(plan.seeds))
        return ideas

    def chosen_systems(self) -> dict[Key, SeedGroup]:
        found = {key: self._fresh(key, seeds) for key, seeds in self._seeds.items()}
        return {key: system for key, system in found.items() if system}

    def trial_bounds(self) -> tuple[int, int]:
        """The least and the most trials that the space can come to."""
        plan, tuning, sequential = self.plan, self.plan.space.tuning, self._in_ideas()
        least = most = 0
        for key, arm in plan.arms.items():
            finalists = min(tuning.finalists, len(arm.settings))
            trials = (len(arm.settings) + finalists * (tuning.seeds - 1)) * arm.is_tuned
            least += trials + plan.looks[0 if key in sequential else -1]
            most += trials + plan.looks[-1]
        baselines = {rivals.get(TEXT_ONLY) for rivals in self._ideas().values()}
        plain = sum(plan.arms[key].is_tuned for key in baselines if key)  # unless it is chosen
        return least, most + plain * plan.looks[-1]

    def _ideas(self) -> dict[Key, dict[str, Key]]:
        """Each arm that reads real images, with the arms of its rivals."""
        arms = self.plan.arms
        return {
            key: {
                k: rival for k, rival in rival_keys(self.plan, arm.given).items() if rival in arms
            }
            for key, arm in arms.items()
            if reads_real_images(arm.config)
        }

    def _in_ideas(self) -> set[Key]:
        return {key for own, rivals in self._ideas().items() for key in (own, *rivals.values())}

    def _group(self, given: dict[str, str], seeds: list[str], tuning: bool = False) -> SeedGroup:
        cells = [*{self.plan.add(given | {"seed": seed}, tuning): None for seed in seeds}]
        return SeedGroup.of(cells, self.measurements)

    def _tune(self, arm: Arm) -> Tuning:
        """Every setting on one seed, and the best few on more, since one seed often misleads."""
        seeds = self.plan.tuning_seeds
        tried = [self._group(given, seeds[:1], tuning=True) for given in arm.settings]
        if not all(each.has_ended for each in tried):
            return Tuning(tried, None)
        best = sorted(tried, key=SeedGroup.merit, reverse=True)[: self.plan.space.tuning.finalists]
        finalists = {each: self._group(each.cell.given, seeds, tuning=True) for each in best}
        has_ended = all(each.has_ended for each in finalists.values())
        chosen = max(finalists.values(), key=SeedGroup.merit) if has_ended else None
        return Tuning([finalists.get(each, each) for each in tried], chosen)

    def _fresh(self, key: Key, seeds: int) -> SeedGroup | None:
        """An arm's chosen setting on seeds that had no part in choosing it."""
        given = self.plan.arms[key].settings[0]
        if key in self.tunings:
            if (chosen := self.tunings[key].chosen) is None:
                return None
            given = chosen.cell.given
        self._seeds[key] = max(seeds, self._seeds.get(key, 0))
        return self._group(given, self.plan.seeds[:seeds])

    def _confirm(self, key: Key, rivals: dict[str, Key]) -> Idea:
        """A look counts only once all its trials have ended. Until then the last one stands."""
        standing = None
        for look, seeds in enumerate(self.plan.looks, 1):
            idea = self._idea(key, rivals, seeds)
            idea.level, idea.looks_left = self.plan.level(seeds), len(self.plan.looks) - look
            groups = [idea.system, *(rival for _, rival in idea.matches.values())]
            if idea.obstacle or not all(each.has_ended for each in groups):
                return standing or idea
            evidence, standing = weigh(idea, primary_only=True), idea
            if evidence.gain != "inconclusive" or evidence.is_hopeless:
                break
        return idea

    def _idea(self, key: Key, rivals: dict[str, Key], seeds: int) -> Idea:
        arms, keys = self.plan.arms, list(self.plan.tuned)
        name, labels = self.plan.names.of(arms[key].config, keys), {"model": key} | rivals
        groups = {label: self._fresh(each, seeds) for label, each in labels.items()}
        system = groups["model"] or SeedGroup.of(
            [self.tunings[key].tried[0].cell], self.measurements
        )
        idea = Idea(name, system, len(arms[key].settings))
        if waiting := [label for label, group in groups.items() if group is None]:
            cause = "waits for its features" if system.cell.lack else "is not finished"
            idea.obstacle = f"the tuning of {', '.join(waiting)} {cause}".replace(
                "model", "the model", 1
            )
            return idea
        for label, group in groups.items():
            assert group is not None
            if tuning := self.tunings.get(labels[label]):
                idea.warnings += edge_warnings(label, group, tuning.tried, keys)
            if label == TEXT_ONLY and tuning:
                plain = self._group(arms[labels[label]].given, self.plan.seeds[:seeds])
                idea.matches |= {TEXT_ONLY: (system, plain), TUNED: (system, group)}
            elif label != "model":
                idea.matches[label] = system, group
        return idea
