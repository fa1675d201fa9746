"""An experiment's trials as they stand, with the settings chosen and the cells needed next.

The *space* is the YAML file that lists the experiment, and the *sweep* is what runs it. A *cell* is
a system with one seed, whether or not its run, the *trial*, has taken place. An *arm* is a system
as the space lists it, before any tuning. A *verdict* says whether a model gains from its image, by
comparing it with *rival* systems. A space may plan several *looks*, which are verdicts at ever more
seeds.
"""

from dataclasses import dataclass
from functools import cached_property

from grid.analysis.candidates import Candidate
from grid.analysis.experiment import Experiment, SeedGroup, trial_warnings
from grid.analysis.looks import other_metric_warnings
from grid.analysis.procedure import Procedure, Tuning
from grid.design import Arm, Cell, Cells, System
from mmt.errors import unknown
from mmt.scoring.verdict import RETRAINED_CONTROLS, TEXT_ONLY, TOGETHER, TUNED, WRONG

RIVAL_LABELS = (TEXT_ONLY, TUNED, TOGETHER, WRONG, *RETRAINED_CONTROLS)


@dataclass(frozen=True, eq=False)
class Results:
    """What the sweep, the report, `--status` and MLflow all read a space's trials through.

    Its cells are fixed when it is made. To see trials that have finished since, make it anew.
    """

    experiment: Experiment
    cells: tuple[Cell, ...]  # with those that the stored results call for next
    asked_for: dict[tuple[str, int], Cell]  # the same, by each system's id and seed that names one
    _procedure: Procedure

    @classmethod
    def of(cls, experiment: Experiment, cells: Cells) -> "Results":
        """Read the trials of these cells and of any that follow, without changing `cells`."""
        cells = cells.copy()
        procedure = Procedure(experiment, cells)
        if experiment.design.looks:
            procedure.advance()
        return cls(experiment, tuple(cells), dict(cells.asked_for), procedure)

    @property
    def tunings(self) -> dict[str, Tuning]:
        """The tuning of each arm that has any, by the arm's id."""
        return self._procedure.tunings

    @property
    def candidates(self) -> list[Candidate]:
        """Each trained model that gets a verdict, with its rivals."""
        return self._procedure.candidates

    @cached_property
    def systems(self) -> list[SeedGroup]:
        """Each system's seeds. Trials that only served to choose a setting are left out."""
        cells_by_system: dict[System, list[Cell]] = {}
        for cell in self.cells:
            if not cell.tuning:
                cells_by_system.setdefault(cell.system, []).append(cell)
        return [self.experiment.group(cells) for cells in cells_by_system.values()]

    @cached_property
    def by_arm(self) -> dict[str, SeedGroup]:
        """Each arm's runs at the setting that tuning chose, by the arm's id.

        An arm whose tuning has not ended is left out.
        """
        group_of_system = {group.system: group for group in self.systems}
        by_arm = {}
        for name, arm in self.experiment.design.arms.items():
            system = self._procedure.chosen(arm)
            if system in group_of_system:
                by_arm[name] = group_of_system[system]
        return by_arm

    def peers(self, group: SeedGroup) -> list[SeedGroup]:
        """Return the systems whose scores are shown beside this one's, itself included.

        They have its language pair, and are trained or only audited as it is. Callers judge them
        all on the same test sets, so that their scores can be compared.
        """
        peers = []
        for other in self.systems:
            has_same_pair = other.settings["pair"] == group.settings["pair"]
            if has_same_pair and other.is_fixed_system == group.is_fixed_system:
                peers.append(other)
        return peers

    @property
    def warnings(self) -> list[str]:
        """All that a command should warn of, whether or not its user opens the report."""
        warnings = trial_warnings(self.systems)
        if self.experiment.contrastive:
            warnings += self.experiment.contrastive.warnings
        for candidate in self.candidates:
            warnings += other_metric_warnings(candidate)
        return warnings + self.name_warnings()

    def name_warnings(self) -> list[str]:
        """Return a warning for each `--name`, or entry of `names`, that renames nothing.

        Those options give systems other names in the report, and a misspelt one would pass
        unnoticed.
        """
        names = [system.name for system in self.experiment.design.systems.values()]
        names += [cell.name for cell in self.cells]
        names += [candidate.name for candidate in self.candidates]
        words = set(" ".join(names).split(" "))
        unused = self.experiment.space.unused_names([*names, *RIVAL_LABELS])
        return [f"{unknown('name', entry, words)} It renames nothing." for entry in unused]

    def trial_bounds(self) -> tuple[int, int]:
        """Return the least and the most trials that a space with tuning or looks can come to.

        The number depends on how soon each verdict is settled, so `--estimate` and `--status` give
        this range.
        """
        design = self.experiment.design
        first_look = design.looks[0]
        last_look = design.looks[-1]
        least = 0
        most = 0
        for arm in design.arms.values():
            tuning_trials = self._tuning_trials(arm)
            may_stop_early = arm.family in self._procedure.compared
            least += tuning_trials + (first_look if may_stop_early else last_look)
            most += tuning_trials + last_look
            if arm.is_tuned and arm.family in self._procedure.baselines:
                most += last_look  # for plain text-only, unless that is the setting chosen
        return least, most

    def _tuning_trials(self, arm: Arm) -> int:
        """Count the trials that tune an arm: one for each setting, and more for the finalists."""
        if not arm.is_tuned:
            return 0
        options = self.experiment.space.tuning
        finalists = min(options.finalists, len(arm.choices))
        return len(arm.choices) + finalists * (options.seeds - 1)
