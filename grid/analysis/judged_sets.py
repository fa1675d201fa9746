"""Which sets of sentences a comparison of several systems may rest on."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from grid.analysis.experiment import SeedGroup
from mmt.store.records import judged_splits
from mmt.store.sentence_counts import Measure, Splits
from mmt.support.console import listed


@dataclass(frozen=True)
class JudgedSets:
    shared: Splits = ()  # every set that all were scored on, validation too
    splits: Splits = ()  # those of them that are judged together
    left_out: Splits = ()  # those that not every system was scored on
    lack_features: bool = False  # whether that is why they were not
    validation_choice: str = ""  # as "chose the settings", if validation would else be judged
    sentences: int = 0  # in `splits`
    seen: int = 0  # those of them that are also in training, and so are not compared on

    def in_metric(self, measure: Measure) -> "JudgedSets":
        """Return the sets that a verdict in this metric rests on. A metric may have its own."""
        if measure.own_set and self.shared:
            return JudgedSets(self.shared, splits=(measure.own_set,))
        return self

    @property
    def has_only_validation(self) -> bool:
        """Whether something was chosen on the only set that there is to judge on."""
        return bool(self.validation_choice) and self.splits == ("val",)

    @property
    def caveats(self) -> list[str]:
        """Return a clause for each kind of set or sentence that is left out."""
        clauses = []
        if self.left_out:
            are = "are" if len(self.left_out) > 1 else "is"
            cause = "for lack of image features"
            if not self.lack_features:
                cause = "since not every system was scored there"
            clauses.append(f"{listed(self.left_out)} {are} left out, {cause}")
        if self.validation_choice and not self.has_only_validation:
            clauses.append(f"validation is left out, since it {self.validation_choice}")
        if self.seen:
            share = f"{self.seen:,} of {self.sentences:,} sentences"
            are = "are" if self.seen > 1 else "is"
            clauses.append(f"{share} {are} left out, being also in training")
        return clauses


def judged_sets(systems: Iterable[SeedGroup]) -> JudgedSets:
    """Find the test sets that every finished run of these systems was scored on.

    Validation joins them if the space asks for that and nothing was chosen on it.
    """
    finished = [system for system in systems if system.done]
    if not finished:
        return JudgedSets()
    results = [result for system in finished for result in system.results]
    scored = [name for result in results for name in result["scores"]]
    featureless = [name for result in results for name in result.get("without_features", [])]
    shared, left_out = [], []
    for name in dict.fromkeys(scored + featureless):
        if all(name in result["scores"] for result in results):
            shared.append(name)
        else:
            left_out.append(name)

    # A system that was not trained here chose nothing on our validation set.
    are_fixed = all(system.is_its_own_rival for system in finished)
    wants_validation = finished[0].experiment.space.pool_validation or are_fixed
    choice = ""
    if "val" in judged_splits(shared, wants_validation) and not are_fixed:
        choice = _validation_choice(finished)
    splits = judged_splits(shared, wants_validation and not choice)
    unseen = np.ones(0, bool)
    if splits:
        unseen = finished[0].experiment.counts.unseen(finished[0].folders[0].id, splits)
    return JudgedSets(
        shared=tuple(shared),
        splits=splits,
        left_out=tuple(left_out),
        lack_features=set(left_out) <= set(featureless),
        validation_choice=choice,
        sentences=len(unseen),
        seen=int((~unseen).sum()),
    )


def _validation_choice(systems: list[SeedGroup]) -> str:
    """Say what validation chose for any of these systems, or return "" if it chose nothing."""
    if systems[0].experiment.design.chooses_settings:
        return "chose the settings"
    for system in systems:
        if not system.system.traits.trains:
            continue
        if not all(system.histories):  # A trainer of the user's own does not say what it did.
            return "may have chosen a checkpoint"
        if choice := _choice_in_training(system):
            return f"chose {choice}"
    return ""


def _choice_in_training(system: SeedGroup) -> str:
    settings = system.settings
    for history in system.histories:
        likelihood = [row for row in history if row.get("stage") == "mle" and row["epoch"]]
        reinforcement = [row for row in history if row.get("stage") == "joint"]
        follows_plateau = settings["schedule"] == "plateau" and len(likelihood) > 1
        if follows_plateau or len(reinforcement) > 1:
            return "the learning rate"
        if len(likelihood) > 1 and settings["average_last"] > 1:
            return "whether to average the last epochs"
        if likelihood and _stopped_early(likelihood[-1], system):
            return "when training stopped"
    return ""


def _stopped_early(last_epoch: dict[str, int], system: SeedGroup) -> bool:
    """Whether `patience` ended a run before either of its limits did."""
    max_epochs, max_updates = system.settings["max_epochs"], system.settings["max_updates"]
    reached_epochs = max_epochs is not None and last_epoch["epoch"] >= max_epochs
    reached_updates = max_updates is not None and last_epoch["update"] >= max_updates
    return not (reached_epochs or reached_updates)
