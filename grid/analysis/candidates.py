"""What a verdict is about: a model that reads real images, and the rivals that it must beat.

A *verdict* says whether the model gains from its image. Its *rivals* are the text-only model, and
copies of the model that were trained on noise or on shuffled images. The model and each rival are
the *sides* of the verdict.

A *space*, the YAML file of an experiment, may list a side at several *settings*, which here are
combinations of weight decay and dropout. Each such entry is an *arm*. Each side then takes its best
arm on validation. This module makes that choice for `procedure.py`, and notes where it was unequal,
since a gain over a rival that had fewer chances may be only the gain from tuning.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from grid.analysis.experiment import SeedGroup
from grid.design import REGULARISERS, Arm
from mmt.scoring.looks import Look, level_at, with_look
from mmt.scoring.verdict import TEXT_ONLY, TUNED, Gap


class ArmRuns(NamedTuple):
    """An arm, which is a system as the space lists it, with its trials: one run for each seed."""

    arm: Arm
    runs: SeedGroup  # at the values that tuning chose, if the space tunes any keys
    untuned: SeedGroup  # without that tuning, for text-only. For any other arm it is `runs`.

    @property
    def regularisers(self) -> tuple[object, ...]:
        """The arm's weight decay and dropout, by which it is matched with another side's arm."""
        as_listed = self.runs.experiment.design.systems[self.arm.system]
        return tuple(as_listed.settings.get(key) for key in REGULARISERS)


class Opponents(NamedTuple):
    """The two sides of one of a verdict's comparisons, each at the setting that it chose."""

    model: SeedGroup
    rival: SeedGroup


@dataclass
class Candidate:
    """A model with its rivals, at some number of seeds. Nothing has been compared yet.

    A verdict at one number of seeds is a *look*. A space may plan several, with ever more seeds.
    """

    name: str
    key: str  # the hash under which its looks are stored
    system: SeedGroup  # the model, at its best setting
    settings: int = 0  # the number of finished settings that `system` was chosen from
    opponents: dict[str, Opponents] = field(default_factory=dict)  # by the rival's label
    groups: list[SeedGroup] = field(default_factory=list)  # of every setting of every side
    caveats: list[str] = field(default_factory=list)  # that belong in the verdict's sentence
    warnings: list[str] = field(default_factory=list)  # that are shown beside it
    gaps: list[Gap] = field(default_factory=list)  # what the verdict needs and still lacks
    obstacle: str = ""  # why nothing can be compared yet
    earlier: list[Look] = field(default_factory=list)  # the looks before this one
    planned: int = 0  # the most seeds that its space plans for
    has_next_look: bool = False  # whether the space plans one with more seeds

    @property
    def sides(self) -> list[SeedGroup]:
        """The model, and then each rival."""
        rivals = [opponents.rival for opponents in self.opponents.values()]
        return [self.system, *rivals]

    @property
    def has_ended(self) -> bool:
        """Whether nothing blocks this look, and each of its trials is done or has diverged."""
        return not self.obstacle and all(group.has_ended for group in self.groups)

    @property
    def seeds(self) -> list[int]:
        """The seeds that this look counts as seen: as many of the model's as every side has."""
        count = min(len(side.ended_seeds) for side in self.sides)
        return self.system.ended_seeds[:count]

    @property
    def looks(self) -> list[Look]:
        """The earlier looks, and this one if it has any new seed."""
        return with_look(self.earlier, self.seeds, self.planned)

    @property
    def level(self) -> float:
        """The one-sided chance of a false result that this look's tests are allowed.

        It allows for the earlier looks, since each of them was another chance of a lucky gain.
        """
        return level_at(self.earlier, self.seeds, self.planned)

    def add_rival(self, label: str, model_arms: list[ArmRuns], rival_arms: list[ArmRuns]) -> None:
        """Choose a setting for the model and for one rival, and store the two in `opponents`.

        Each side takes its best setting on validation. So that unequal tuning is not credited to
        the image, the model may choose only among the settings that this rival has too, unless they
        share none. The rival's runs join `groups`. An unequal choice adds a caveat, and a setting
        of the rival that still awaits its first result adds a gap.

        A text-only rival that had a choice of settings is stored under the label TUNED. Text-only
        without tuning is then added as well, and a best value at the edge of those tried adds a
        warning.
        """
        # A side can choose an arm once any of its seeds has scores, which `done_cells` lists.
        rival_choices = [arm for arm in rival_arms if arm.runs.done_cells] or rival_arms
        rival_regularisers = {arm.regularisers for arm in rival_choices}
        model_choices = [arm for arm in model_arms if arm.runs.done_cells]
        shared = [arm for arm in model_choices if arm.regularisers in rival_regularisers]
        model = best_of(shared or model_arms)
        rival = best_of(rival_arms)
        self.groups += [arm.runs for arm in rival_arms]

        if rival.runs.done_cells:
            self._note_unequal_choice(label, len(model_choices), len(shared), len(rival_choices))
            if awaited := count_awaited(rival_arms):
                share = f"{awaited} of its {len(rival_arms)} settings"
                self.gaps.append(Gap(f"{label} has no finished seed at {share}"))

        had_a_choice = len(rival_arms) > 1 or rival.arm.is_tuned
        if label == TEXT_ONLY and had_a_choice:
            # Text-only then counts twice, which shows how much of a lead tuning alone explains.
            self._add_plain_text_only(model, rival_arms)
            if rival.runs.done_cells and len(rival_arms) > 1:
                groups = [arm.runs for arm in rival_choices]
                self.warnings += edge_warnings(label, rival.runs, groups, REGULARISERS)
            self.opponents[TUNED] = Opponents(model.runs, rival.runs)
        else:
            self.opponents[label] = Opponents(model.runs, rival.runs)

    def _add_plain_text_only(self, model: ArmRuns, text_only_arms: list[ArmRuns]) -> None:
        """Add text-only without tuning as a rival, at its default weight decay and dropout.

        If the space does not list it so, the arm with the model's values serves. If there is no
        such arm either, nothing is added.
        """
        at_recipe = [text_only for text_only in text_only_arms if text_only.arm.is_plain]
        as_model = [arm for arm in text_only_arms if arm.regularisers == model.regularisers]
        if fitting := at_recipe or as_model:
            plain = fitting[0].untuned
            self.opponents[TEXT_ONLY] = Opponents(model.runs, plain)
            self.groups.append(plain)

    def _note_unequal_choice(self, label: str, of_model: int, shared: int, of_rival: int) -> None:
        """Add a caveat if the model and a rival did not choose among the same settings.

        The numbers count the finished settings: the model's, those of both sides, and the rival's.
        """
        what = "settings of weight decay or dropout"
        if shared < of_model:
            self.caveats.append(
                f"{label} was tried at only {shared} of the model's {of_model} {what}"
            )
        if of_rival > of_model > 0:
            self.caveats.append(
                f"{label} took the best of {of_rival} {what}, and the model of {of_model}"
            )


def best_of(arms: list[ArmRuns]) -> ArmRuns:
    """Return the arm that did best on validation. One that diverges less often always wins."""
    if len(arms) == 1:  # This spares scoring validation, which may start a slow metric.
        return arms[0]
    return max(arms, key=lambda arm: arm.runs.merit())


def count_awaited(arms: list[ArmRuns]) -> int:
    """Count the arms that have no finished seed yet, but may still get one.

    While there are any, a side's best setting may still change, which the verdict must say.
    """
    awaited = [arm for arm in arms if not arm.runs.done_cells and not arm.runs.has_ended]
    return len(awaited)


def edge_warnings(
    label: str, best: SeedGroup, tried: list[SeedGroup], keys: Sequence[str]
) -> list[str]:
    """Warn of each hyperparameter in `keys` whose best value is the least or the greatest tried.

    A better value may then lie beyond those. Zero is no such edge, since nothing lies below it.
    """
    warnings = []
    for key in keys:
        best_value = best.settings.get(key)
        values = {group.settings.get(key, 0) for group in tried}
        are_numbers = all(type(value) in (int, float) for value in values)
        if not are_numbers or len(values) < 2 or not best_value:
            continue
        if best_value in (min(values), max(values)):
            warnings.append(
                f"The best {label} {key}, {best_value:g}, is at the edge of those tried."
            )
    return warnings
