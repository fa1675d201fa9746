"""Describe a system's training for the report's methods, from the history that its runs wrote.

The settings say what training was allowed to do, and the *history*, with a row for each epoch, says
what it did. A run may end before its warm-up does, or never reach its limit on updates, and the
methods tell that. `TrainedAccount` calls this module.

A *stage* is one phase of training: likelihood, and then for reinforcement learning (A2C) the critic
alone and both networks jointly. A *system* is one choice of all the settings but the seed, and a
`SeedGroup` holds its runs. A `Statement` is a clause for the paragraph, in which `{key}` stands for
a setting's value. A *group* is a phrase such as "the LSTM {systems}", with which a sentence says
which systems it is about. Each `_..._clause` function words one statement for all the systems that
make it.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from grid.analysis.experiment import SeedGroup
from grid.report.methods.statements import TRAINED, Statement, Systems, Topic
from grid.report.methods.words import literal, quoted, share_of_runs, span, value_text
from mmt.store.records import Result
from mmt.support.console import listed

# The shipped stages, as histories name them.
LIKELIHOOD = "mle"
CRITIC = "critic"
JOINT = "joint"

WITH_A2C = "the A2C {systems}"
WITHOUT_A2C = "the {systems} trained on likelihood alone"
REWARDS = {"bleu": "sentence-level BLEU", "chrf": "sentence-level chrF", "rouge_l": "ROUGE-L"}


@dataclass(frozen=True)
class StageRun:
    """What one seed did in one stage."""

    settings: Mapping[str, Any]
    epochs: int
    updates: int
    rates: list[float]  # the learning rate at the end of each epoch
    compared_average: bool  # the first release kept the mean of the last epochs without a check
    kept_average: bool

    @property
    def reached_max_updates(self) -> bool:
        limit = self.settings["max_updates"]
        return limit is not None and self.updates >= limit

    @property
    def reached_max_epochs(self) -> bool:
        limit = self.settings["max_epochs"]
        return limit is not None and self.epochs >= limit

    @property
    def stopped_early(self) -> bool:
        """Whether `patience` ended its likelihood training, before either limit did."""
        has_patience = self.settings["patience"] is not None
        return has_patience and not (self.reached_max_updates or self.reached_max_epochs)

    @property
    def passed_warm_up(self) -> bool:
        """Whether its rate began to fall. The update after the warm-up is still at the peak."""
        return self.updates > self.settings["warmup_updates"] + 1

    @property
    def halved_rate(self) -> bool:
        """Whether the learning rate changed. Only stages that can halve the rate ask this."""
        return len(set(self.rates)) > 1

    @property
    def epochs_to_average(self) -> int:
        """The number of last epochs whose weights could be averaged. A short run has fewer."""
        return min(self.settings["average_last"], self.epochs)


def stage_runs(group: SeedGroup) -> dict[str, list[StageRun]]:
    """Return what each of a system's seeds did, by the stage's name, in the order of training."""
    runs: dict[str, list[StageRun]] = {}
    for history, result in zip(group.histories, group.results, strict=True):
        trained_rows = [row for row in history if row["epoch"]]  # epoch 0 is the untrained model
        updates_before = 0  # a history counts on through the stages
        for stage, rows in groupby(trained_rows, key=lambda row: row["stage"]):
            stage_rows = list(rows)
            run = _stage_run(group, result, stage_rows, updates_before)
            runs.setdefault(stage, []).append(run)
            updates_before += run.updates
    return runs


def _stage_run(
    group: SeedGroup, result: Result, rows: list[dict[str, Any]], updates_before: int
) -> StageRun:
    """Sum up one seed's rows of the history for one stage.

    `updates_before` is the number of updates in the earlier stages, which the rows also count.
    """
    last = rows[-1]
    compared_average = "averaged_nll" in last
    kept_weights = result.get("weights", {}).get(last["stage"], "")
    return StageRun(
        settings=group.settings,
        epochs=len(rows),
        updates=last["update"] - updates_before,
        rates=[row["learning_rate"] for row in rows if "learning_rate" in row],
        compared_average=compared_average,
        kept_average=kept_weights != "last epoch" if compared_average else True,
    )


def _runs_of(stage: str, systems: Systems) -> list[StageRun]:
    """List what every seed of these systems did in one stage."""
    runs = []
    for system in systems:
        runs += stage_runs(system).get(stage, [])
    return runs


def _length(runs: list[StageRun]) -> str:
    """Say how long these runs trained, as in "10 epochs (1,200 to 1,210 updates)"."""
    epochs = span((run.epochs for run in runs), "epoch")
    updates = span((run.updates for run in runs), "update")
    return f"{epochs} ({updates})"


def training_statements(group: SeedGroup) -> list[Statement]:
    """Describe each stage that a system's runs went through. Without a history, say nothing."""
    runs = stage_runs(group)
    if not runs:
        return []
    if _has_plug_in_objective(group):
        return _plug_in_statements(group)
    statements = _likelihood_statements(group, runs[LIKELIHOOD])
    if CRITIC in runs:
        statements.append(Statement(Topic.FURTHER_TRAINING, _critic_clause))
    if JOINT in runs:
        statements += _joint_statements(group)
    return statements


def objective_group(group: SeedGroup) -> str:
    """Return the group of all the systems that were trained with this one's objective."""
    objective = value_text("objective", group.settings["objective"])
    shipped = {"mle": WITHOUT_A2C, "a2c": WITH_A2C}
    return shipped.get(objective, f"the {{systems}} trained with {objective}")


def _has_plug_in_objective(group: SeedGroup) -> bool:
    """Say whether a user's own file defined the training, whose details we then cannot describe."""
    return group.settings["objective"] not in ("mle", "a2c")


# Likelihood training


def _likelihood_statements(group: SeedGroup, runs: list[StageRun]) -> list[Statement]:
    """Describe likelihood training: the optimiser, the schedule and any averaging of weights."""
    schedules = {
        "inverse_sqrt": _inverse_sqrt_clause,
        "linear": _linear_clause,
        "plateau": _plateau_clause,
    }
    batch_size = _batch_size(group.settings)
    statements = [
        Statement(Topic.TRAINING, _optimiser_clause, TRAINED, variant=batch_size),
        Statement(Topic.TRAINING, schedules[group.settings["schedule"]], TRAINED),
    ]
    if any(run.epochs_to_average > 1 for run in runs):
        statements.append(Statement(Topic.TRAINING, _averaging_clause, TRAINED))
    return statements


def _batch_size(settings: Mapping[str, Any]) -> str:
    """Return a template for the limits on a batch that are in force."""
    limits = []
    if settings["batch_tokens"]:
        limits.append("{batch_tokens} tokens")
    if settings["batch_sentences"]:
        limits.append("{batch_sentences} sentences")
    size = f"up to {listed(limits)}"
    if settings["batches_per_update"] > 1:
        size += " ({batches_per_update} batches to an update)"
    return size


def _optimiser_clause(systems: Systems) -> str:
    """Say what likelihood training minimised, with what, and for how long."""
    runs = _runs_of(LIKELIHOOD, systems)
    regularisers = []
    for key in ("label_smoothing", "weight_decay"):
        name = key.replace("_", " ")
        is_used = any(system.settings[key] for system in systems)
        regularisers.append(f"{name} {{{key}}}" if is_used else f"no {name}")
    clause = (
        f"we minimised the cross-entropy with AdamW for {_length(runs)}, on batches of "
        f"{_batch_size(systems[0].settings)}, with {listed(regularisers)}"
    )
    if stopped := [run for run in runs if run.stopped_early]:
        patience = span((run.settings["patience"] for run in stopped), "epoch")
        clause += (
            f" ({share_of_runs(len(stopped), len(runs))} stopped once validation loss had not "
            f"improved for {patience})"
        )
    return clause


def _inverse_sqrt_clause(systems: Systems) -> str:
    return _warm_up_clause(systems, "fell with the inverse square root of the update")


def _linear_clause(systems: Systems) -> str:
    return _warm_up_clause(systems, "fell linearly towards zero")


def _warm_up_clause(systems: Systems, decay: str) -> str:
    """Describe a schedule with a warm-up, as far as the runs came in it."""
    runs = _runs_of(LIKELIHOOD, systems)
    cut_short = sum(not run.passed_warm_up for run in runs)
    if cut_short == len(runs):
        return (
            "the learning rate rose linearly throughout, since training ended within a warm-up of "
            "{warmup_updates} updates towards {learning_rate}"
        )
    clause = (
        f"the learning rate rose linearly to {{learning_rate}} over {{warmup_updates}} updates and "
        f"then {decay}"
    )
    if cut_short:
        clause += f" ({share_of_runs(cut_short, len(runs))} ended within the warm-up)"
    return clause


def _plateau_clause(systems: Systems) -> str:
    """Describe the schedule that halves the rate, or a constant rate if no run ever halved it."""
    if not any(run.halved_rate for run in _runs_of(LIKELIHOOD, systems)):
        return "the learning rate stayed at {learning_rate}"
    return (
        "the learning rate began at {learning_rate}, and from epoch {halve_from_epoch} on was "
        "halved whenever validation loss rose"
    )


def _averaging_clause(systems: Systems) -> str:
    """Say whether the runs ended with the mean weights of their last epochs.

    A run keeps its last epoch's weights instead if those are better on validation.
    """
    runs = _runs_of(LIKELIHOOD, systems)
    averaged = [run for run in runs if run.epochs_to_average > 1 and run.kept_average]
    epochs = span((run.epochs_to_average for run in averaged or runs), "epoch")
    mean = f"the mean weights of the last {epochs}"
    if len(averaged) == len(runs):
        return f"we then took {mean}"
    if not averaged:
        return f"we kept the last epoch's weights, which were better on validation than {mean}"
    return (
        f"we then took {mean} in {share_of_runs(len(averaged), len(runs))}, and otherwise "
        "the last epoch's weights, which were better on validation"
    )


# Reinforcement learning


def _critic_clause(systems: Systems) -> str:
    """Describe the stage in which only the critic, which predicts the reward, was trained."""
    epochs = span((run.epochs for run in _runs_of(CRITIC, systems)), "epoch")
    return f"a critic was then trained alone for {epochs}, at a learning rate of {{critic_rate}}"


def _joint_statements(group: SeedGroup) -> list[Statement]:
    """Describe the stage in which the model learned from a reward, and name that reward."""
    reward = value_text("reward", group.settings["reward"])
    reward_clause = f"the reward was {literal(REWARDS.get(reward, quoted(reward)))}"
    return [
        Statement(Topic.FURTHER_TRAINING, _joint_clause),
        Statement(Topic.FURTHER_TRAINING, reward_clause),
    ]


def _joint_clause(systems: Systems) -> str:
    """Say how long the model was trained by reinforcement, and at what learning rate."""
    runs = _runs_of(JOINT, systems)
    clause = (
        f"the model was then trained with advantage actor-critic (A2C) for {_length(runs)}, on one "
        "sampled translation of each sentence, at a learning rate of {joint_rate}"
    )
    if any(run.halved_rate for run in runs):
        clause += " that was halved whenever the validation reward fell"
    return clause


# A user's own objective


def _plug_in_statements(group: SeedGroup) -> list[Statement]:
    """Say only what every objective shares. Its stages may have any loss, batches and schedule."""
    file = literal(value_text("objective", group.settings["objective"]))
    return [
        Statement(Topic.TRAINING, f"training used AdamW and the objective in {file}", TRAINED),
        Statement(Topic.TRAINING, _whole_length_clause, TRAINED),
    ]


def _whole_length_clause(systems: Systems) -> str:
    """Say how long training lasted over all stages, for an objective of the user's own."""
    last_rows = []
    for system in systems:
        last_rows += [history[-1] for history in system.histories if history]
    epochs = span((row["epoch"] for row in last_rows), "epoch")
    updates = span((row["update"] for row in last_rows), "update")
    return f"training lasted {epochs} ({updates}) in all"


# The appendix


def stage_lengths(group: SeedGroup) -> str:
    """Say how long each stage of a system's training lasted, or return "" without a history."""
    runs = stage_runs(group)
    if list(runs) == [LIKELIHOOD]:
        return _length(runs[LIKELIHOOD])
    return "; ".join(f"{stage}: {_length(of_stage)}" for stage, of_stage in runs.items())


def idle_training_keys(group: SeedGroup) -> set[str]:
    """Return the keys of training that never came into play in any of a system's runs.

    The appendix leaves these settings out. Return none if there is no history, or if the objective
    is a plug-in, which may use any key.
    """
    runs = stage_runs(group)
    if not runs or _has_plug_in_objective(group):  # then we cannot tell
        return set()
    idle = {"validate_bleu"}  # it only adds a figure to the history
    idle |= _idle_schedule_keys(group.settings, runs[LIKELIHOOD])
    idle |= _idle_limits(group.settings, runs)
    if all(run.epochs < 2 for run in runs[LIKELIHOOD]):
        idle.add("average_last")
    if CRITIC not in runs:
        idle |= {"critic_epochs", "critic_rate"}
    return idle


def _idle_schedule_keys(settings: Mapping[str, Any], runs: list[StageRun]) -> set[str]:
    """Return the keys of the other schedules, and the key of halving if no run halved its rate."""
    if settings["schedule"] != "plateau":
        return {"halve_from_epoch"}
    idle = {"initial_rate", "warmup_updates"}
    if not any(run.halved_rate for run in runs):
        idle.add("halve_from_epoch")
    return idle


def _idle_limits(settings: Mapping[str, Any], runs: Mapping[str, list[StageRun]]) -> set[str]:
    """Return the limits on training that no run reached."""
    idle = set()
    if not any(run.stopped_early for run in runs[LIKELIHOOD]):
        idle.add("patience")
    if settings["schedule"] == "linear":  # the limits set its slope, whether reached or not
        return idle
    if not any(run.reached_max_epochs for run in runs[LIKELIHOOD]):
        idle.add("max_epochs")
    every_run = []
    for of_stage in runs.values():
        every_run += of_stage
    if not any(run.reached_max_updates for run in every_run):
        idle.add("max_updates")
    return idle
