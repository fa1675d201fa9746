"""Which sets of sentences a comparison of several systems may rest on.

Systems must be compared on the same sentences, and on none that shaped them. So a test set counts
only if all were scored on it, validation only if nothing was chosen on it, and a sentence only if
it is not also in training.

A *set* is a split of the corpus, such as "val" or a test set. A `SeedGroup` holds one system's
runs, one for each seed. A *verdict*, which says whether a model gains from its image, rests on the
sets that `judged_sets` finds, and states what was left out. The report's scores use the same sets.
The *space* is the YAML file that describes the experiment.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from grid.analysis.experiment import SeedGroup
from mmt.store.records import judged_splits
from mmt.store.sentence_counts import Measure, Splits
from mmt.support.console import listed


@dataclass(frozen=True)
class JudgedSets:
    """The sets that a comparison rests on, and what it leaves out."""

    shared: Splits = ()  # every set that all were scored on, validation too
    splits: Splits = ()  # those of them that are judged together
    left_out: Splits = ()  # those that not every system was scored on
    lack_features: bool = False  # whether every set in `left_out`, if any, lacks image features
    validation_choice: str = ""  # such as "chose the settings", if that rules validation out
    sentences: int = 0  # in `splits`
    seen: int = 0  # those of them that are also in training, and so are not compared on

    def in_metric(self, measure: Measure) -> "JudgedSets":
        """Return the sets that a verdict in this metric rests on.

        Contrastive accuracy has a test set of its own, which replaces the corpus's. For any other
        metric, or if the systems share no set, nothing changes.
        """
        if measure.own_set and self.shared:
            return JudgedSets(self.shared, splits=(measure.own_set,))
        return self

    @property
    def has_only_validation(self) -> bool:
        """Whether validation is the only set to judge on, although something was chosen on it.

        Its scores are then biased, so no verdict is drawn.
        """
        return bool(self.validation_choice) and self.splits == ("val",)

    @property
    def caveats(self) -> list[str]:
        """A clause of the verdict's sentence for each kind of set or sentence that is left out."""
        clauses = []
        if self.left_out:
            verb = "are" if len(self.left_out) > 1 else "is"
            cause = "for lack of image features"
            if not self.lack_features:
                cause = "since not every system was scored there"
            clauses.append(f"{listed(self.left_out)} {verb} left out, {cause}")
        if self.validation_choice and not self.has_only_validation:
            clauses.append(f"validation is left out, since it {self.validation_choice}")
        if self.seen:
            share = f"{self.seen:,} of {self.sentences:,} sentences"
            verb = "are" if self.seen > 1 else "is"
            clauses.append(f"{share} {verb} left out, being also in training")
        return clauses


def judged_sets(groups: Iterable[SeedGroup]) -> JudgedSets:
    """Find the sets on which these systems can be compared fairly, and note what is left out.

    They are the test sets that every finished run was scored on. Validation joins them if nothing
    was chosen on it, and either the space asks for that or all the systems are only audited. With
    no test set at all, validation is returned even if something was chosen on it, and
    `has_only_validation` then says so. The result is empty if no run has finished.
    """
    finished = [group for group in groups if group.done_cells]
    if not finished:
        return JudgedSets()
    experiment = finished[0].experiment
    shared, left_out, featureless = _sort_sets(finished)

    # A fixed system, which is only audited, was not trained here and chose nothing on validation.
    are_fixed = all(group.is_fixed_system for group in finished)
    wants_validation = experiment.space.pool_validation or are_fixed
    choice = ""
    would_use_validation = "val" in judged_splits(shared, with_validation=wants_validation)
    if would_use_validation and not are_fixed:
        choice = _validation_choice(finished)
    splits = judged_splits(shared, with_validation=wants_validation and not choice)

    sentences = 0
    seen = 0
    if splits:
        is_unseen = experiment.counts.unseen(finished[0].folders[0].id, splits)
        sentences = len(is_unseen)
        seen = int((~is_unseen).sum())
    return JudgedSets(
        shared=shared,
        splits=splits,
        left_out=left_out,
        lack_features=set(left_out) <= set(featureless),
        validation_choice=choice,
        sentences=sentences,
        seen=seen,
    )


def _sort_sets(groups: list[SeedGroup]) -> tuple[Splits, Splits, Splits]:
    """Return the sets that all runs were scored on, the rest, and those that lack features."""
    results = []
    for group in groups:
        results += group.results
    scored: list[str] = []
    featureless: list[str] = []
    for result in results:
        scored += result["scores"]
        featureless += result.get("without_features", [])

    shared = []
    left_out = []
    for name in dict.fromkeys(scored + featureless):
        if all(name in result["scores"] for result in results):
            shared.append(name)
        else:
            left_out.append(name)
    return tuple(shared), tuple(left_out), tuple(featureless)


def _validation_choice(groups: list[SeedGroup]) -> str:
    """Say what validation chose for any of these systems, or return "" if it chose nothing."""
    if groups[0].experiment.design.chooses_settings:
        return "chose the settings"
    for group in groups:
        if not group.traits.trains:
            continue
        if not all(group.histories):  # A trainer of the user's own does not say what it did.
            return "may have chosen a checkpoint"
        for history in group.histories:
            if choice := _choice_in_training(history, group.settings):
                return f"chose {choice}"
    return ""


def _choice_in_training(history: list[dict[str, Any]], settings: dict[str, Any]) -> str:
    """Name something that validation decided in one run of our own trainer, or return ""."""
    # The stage "mle" trains by likelihood, and "joint" by reinforcement learning.
    # Epoch 0 is the model before training. With a single epoch there is nothing to choose.
    mle_epochs = [row for row in history if row.get("stage") == "mle" and row["epoch"]]
    reinforcement_epochs = [row for row in history if row.get("stage") == "joint"]
    follows_plateau = settings["schedule"] == "plateau" and len(mle_epochs) > 1
    if follows_plateau or len(reinforcement_epochs) > 1:
        return "the learning rate"
    if len(mle_epochs) > 1 and settings["average_last"] > 1:
        return "whether to average the last epochs"
    if mle_epochs and _stopped_early(mle_epochs[-1], settings):
        return "when training stopped"
    return ""


def _stopped_early(last_epoch: dict[str, int], settings: dict[str, Any]) -> bool:
    """Return whether `patience` ended a run before either of its limits did."""
    max_epochs = settings["max_epochs"]
    max_updates = settings["max_updates"]
    reached_epochs = max_epochs is not None and last_epoch["epoch"] >= max_epochs
    reached_updates = max_updates is not None and last_epoch["update"] >= max_updates
    return not (reached_epochs or reached_updates)
