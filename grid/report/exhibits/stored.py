"""The stored systems that an exhibit can draw on: this space's, and those of its other spaces."""

from dataclasses import replace
from functools import cache

from grid.analysis.seed_groups import SeedGroup, gather
from grid.plan import Plan
from grid.records.replay import RecordedPlan
from mmt.errors import InputError, describe
from mmt.scoring.sentence_metrics import SENTENCE_METRICS
from mmt.support.console import say
from mmt.trial.launches import Launch, recorded_launches

QUICK = "-quick"  # such a space shows the exhibits of the full one


class Stored:
    def __init__(self, plan: Plan, own: list[SeedGroup]) -> None:
        self.plan, self.own = plan, own
        self.space = plan.space.name.removesuffix(QUICK)
        self._of_space = cache(self._read_space)

    def others(self, spaces: list[str]) -> list[SeedGroup]:
        """Those with a finished seed and this space's text, the newest launch's first."""
        names = (name + end for name in spaces if name != self.space for end in ("", QUICK))
        return [system for name in names for system in self._of_space(name)]

    def _read_space(self, name: str) -> list[SeedGroup]:
        launches = recorded_launches(self.plan.store, name)
        return [system for launch in launches for system in self._read(launch)]

    def _read(self, launch: Launch) -> list[SeedGroup]:
        plan = self.plan
        pairs = [pair for pair in plan.pairs if launch.texts.get(pair) == plan.text_digests(pair)]
        if not pairs or launch.overrides.keys() & {"backbone", "audit"}:  # no paper's systems
            return []
        metrics = [name for name in plan.metrics if name in SENTENCE_METRICS]
        try:
            recorded = RecordedPlan(
                replace(launch, space=launch.space | {"metrics": metrics}), plan.store
            )
            systems = gather(recorded).values()
        except InputError as error:
            say(f"The papers' tables leave out {launch.folder.name}: {describe(error)}")
            return []
        return [each for each in systems if each.done and each.settings["pair"] in pairs]
