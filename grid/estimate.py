"""`--estimate`: works out the hours and the disk that a launch will take, before it is run.

Timing every trial would take too long. Trials that differ only in keys such as the seed are of one
*kind*, and take the same time, so one of each kind is timed. If there are too many kinds for about
a minute, the rest are scaled by `Demands.cost` from a timed kind of their *family*, which has the
same backbone, size and stages. A *cell* is one system with one seed, and has one trial.

A *launch* is one run of `mmt-grid` on a *space*, which is an experiment's YAML file, and the *plan*
lists its cells. A *stage* is one part of a trial's training, such as likelihood or reinforcement
learning. A *slot* is the room for one running trial, and a *card* is a GPU.
"""

import heapq
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from grid.design import Cell
from grid.launch.cluster import Cluster
from grid.launch.resources import Request
from grid.launch.timing import MachineTimings, measure, slots
from grid.plan.plan import Plan
from mmt.errors import InputError
from mmt.store.records import Status
from mmt.support.console import counted, disk_size, duration, listed, say
from mmt.support.files import free_bytes
from mmt.trial.base import Trial
from mmt.trial.timing import Timing
from mmt.vision.sources import format_features, parse_features

STARTING_SECONDS = 25  # Ray, its workers and the report
RECORD_BYTES = 600_000  # a trial's translations, figures and MLflow run
# These keys do not change how long a trial takes, and nor do those that end in `_rate`.
KEYS_OF_NO_COST = {
    "seed",
    "weight_decay",
    "label_smoothing",
    "dropout",
    "clip_norm",
    "warmup_updates",
    "feature_norm",
    "shaping",
    "pair",
}
FAMILY_KEYS = ("audit", "trainer", "backbone", "size", "width", "layers", "objective")

Keys = tuple[object, ...]


@dataclass(frozen=True)
class Work:
    """A cell that is left to run."""

    cell: Cell
    trial: Trial[Any]  # the cell's trial or, while its features are absent, that trial on noise
    kind: Keys
    family: Keys


class TimedWork(NamedTuple):
    """A cell with the time and the disk that its trial takes, as measured or as scaled."""

    work: Work
    timing: Timing


@dataclass(frozen=True)
class Cost:
    """The time and disk that the remaining trials take, which can be scaled to any number."""

    seconds: list[float]  # of each trial
    stored_bytes: int  # of all
    slots: int  # how many trials run side by side
    measured: MachineTimings

    def of(self, trials: int) -> str:
        """Return a sentence on the time and the disk of this many trials."""
        scale = trials / len(self.seconds)
        wall_seconds = STARTING_SECONDS + scale * _side_by_side(self.seconds, self.slots)
        in_minutes = f" ({duration(wall_seconds)})" if wall_seconds < 3600 else ""
        machine_hours = scale * sum(self.seconds) / 3600
        unit = "GPU hours" if self.measured.is_on_card else "hours of one trial's CPUs"
        return (
            f"{counted(trials, 'trial')} to run: about {_hours(wall_seconds / 3600)} hours"
            f"{in_minutes} and {disk_size(scale * self.stored_bytes)} of disk. "
            f"Together they take {_hours(machine_hours)} {unit}."
        )


def estimate_lines(plan: Plan, request: Request, address: str | None) -> list[str]:
    """Time some of a plan's trials, and return what to tell the user about all that are left."""
    cells = [cell for cell in plan.results().cells if cell.status().can_run or _waits(cell)]
    works = [_work_of(plan, cell) for cell in cells]
    if not works:
        return [f"{plan.space.name} has no trial left to run, so it needs no more time or disk."]

    samples, required_count = _samples(works)
    say(f"Timing a few updates of up to {counted(len(samples), 'kind')} of trial")
    with Cluster(request, address) as cluster:  # With no address, this machine does the timing.
        measured = measure(plan, [sample.trial for sample in samples], required_count, cluster)
        slot_count = slots(cluster, measured.is_on_card)
        machine = "this machine's" if cluster.address is None else "the workers'"

    measured_by_kind = {}
    for sample, timing in zip(samples, measured.timings, strict=True):
        if timing:
            measured_by_kind[sample.kind] = TimedWork(sample, timing)
    timed_works = _time_all(works, measured_by_kind)
    if not timed_works:
        raise InputError(f"There is no estimate, since no trial of {plan.space.name} can be timed.")

    seconds, stored_bytes = _totals(plan, timed_works)
    cost = Cost(seconds, stored_bytes, slot_count, measured)
    scaled_count = sum(work.kind not in measured_by_kind for work, _ in timed_works)
    return [
        *_cost_lines(plan, cost),
        _machine_line(plan, cost, timed_works, machine),
        *_caveats(plan, timed_works, scaled_count, measured),
    ]


def _cost_lines(plan: Plan, cost: Cost) -> list[str]:
    """Return the sentences on the time and the disk that the remaining trials take.

    A space that adds seeds until its results are conclusive has no fixed number of trials. It gets
    one sentence for the fewest trials that it can come to, and another for the most.
    """
    timed_count = len(cost.seconds)
    if not plan.design.looks:
        return [cost.of(timed_count)]
    least_in_all, most_in_all = plan.results().trial_bounds()
    ended_count = len(plan.cells) - timed_count
    fewest = max(timed_count, least_in_all - ended_count)
    most = most_in_all - ended_count
    lines = [cost.of(fewest)]
    if most > fewest:
        lines.append(f"If the results call for every further seed, {cost.of(most)}")
    return lines


def _machine_line(plan: Plan, cost: Cost, timed_works: list[TimedWork], machine: str) -> str:
    """Say which hardware the estimate holds for, and how much disk is needed only while it runs."""
    largest_checkpoint = max(timing.checkpoint_bytes for _, timing in timed_works)
    checkpoint_bytes = min(cost.slots, len(timed_works)) * largest_checkpoint
    return (
        f"That is with {cost.slots} at a time on {machine} {cost.measured.hardware}, in "
        f"{cost.measured.precision}. Checkpoints take {disk_size(checkpoint_bytes)} more while it "
        f"runs, and {disk_size(free_bytes(plan.store.root))} are free."
    )


def _hours(count: float) -> str:
    """Format a number of hours with no more digits than an estimate deserves."""
    return f"{count:,.0f}" if count >= 10 else f"{count:.2g}"


def _waits(cell: Cell) -> bool:
    """Say whether a cell cannot run yet, because its image features are not there."""
    return cell.status() == Status.WAITING


def _work_of(plan: Plan, cell: Cell) -> Work:
    """Find a cell's kind and family, and the trial to time for it.

    A cell that lacks its image features is timed on noise in their place.
    """
    settings = dict(cell.system.settings)
    trial = plan.trials[cell]
    if "features" in settings:
        _, feature_set = parse_features(settings["features"])
        settings["features"] = feature_set  # noise or shuffled features cost what real ones do
        if _waits(cell):
            trial = plan.trial_with(cell, {"features": format_features("noise", feature_set)})

    # Two language pairs take the same time if they have as many sentences.
    sentences = plan.experiment.sizes[settings["pair"]].get("train")
    kind: list[object] = [sentences]
    for key, value in settings.items():
        if key not in KEYS_OF_NO_COST and not key.endswith("_rate"):
            kind.append((key, str(value)))
    stage_count = len(trial.identity.stages) if trial.identity else None
    family = [sentences, stage_count]
    family += [settings.get(key) for key in FAMILY_KEYS]
    return Work(cell, trial, tuple(kind), tuple(family))


def _samples(works: list[Work]) -> tuple[list[Work], int]:
    """Return one trial of each kind to time, and how many at the start of that list are required.

    One of each family is required, since the family's other kinds are scaled from it. Otherwise,
    the more a kind adds to the total, the sooner it is timed, in case the time runs out.
    """
    cost_by_kind: Counter[Keys] = Counter()
    sample_by_kind: dict[Keys, Work] = {}
    for work in sorted(works, key=lambda work: _waits(work.cell)):  # prefer real features to noise
        if work.trial.identity:
            cost_by_kind[work.kind] += round(work.trial.demands.cost())
            sample_by_kind.setdefault(work.kind, work)

    first_by_family: dict[Keys, Work] = {}
    others = []
    for kind, _ in cost_by_kind.most_common():
        work = sample_by_kind[kind]
        if work.family in first_by_family:
            others.append(work)
        else:
            first_by_family[work.family] = work
    return [*first_by_family.values(), *others], len(first_by_family)


def _time_all(works: list[Work], measured_by_kind: dict[Keys, TimedWork]) -> list[TimedWork]:
    """Give each cell a timing, and tell the user how many have none and are left out."""
    timed_works = []
    for work in works:
        timing = _timing_of(work, measured_by_kind)
        if timing:
            timed_works.append(TimedWork(work, timing))
    if untimed_count := len(works) - len(timed_works):
        say(
            f"This leaves out {counted(untimed_count, 'trial')} that cannot be timed, such as "
            "audits and the trials of your own trainer."
        )
    return timed_works


def _timing_of(work: Work, measured_by_kind: dict[Keys, TimedWork]) -> Timing | None:
    """Return the timing of a trial's kind, or else scale that of the most similar timed kind.

    Only a kind of the same family may be scaled. Return None if no such kind was timed.
    """
    if work.kind in measured_by_kind:
        return measured_by_kind[work.kind].timing
    relatives = [timed for timed in measured_by_kind.values() if timed.work.family == work.family]
    if not relatives:
        return None

    def shared_keys(relative: TimedWork) -> int:
        return len(set(relative.work.kind) & set(work.kind))

    closest, timing = max(relatives, key=shared_keys)
    closest_cost = closest.trial.demands.cost()
    ratio = work.trial.demands.cost() / closest_cost if closest_cost else 1
    return replace(timing, stage_seconds=[ratio * seconds for seconds in timing.stage_seconds])


def _totals(plan: Plan, timed_works: list[TimedWork]) -> tuple[list[float], int]:
    """Return each trial's seconds, and the bytes that all of them will store.

    A stage that several trials share counts once. A stage that is already stored does not count.
    """
    seconds_by_trial = []
    stored_bytes = 0
    counted_stages = set()
    for work, timing in timed_works:
        seconds = timing.other_seconds
        stored_bytes += timing.model_bytes + RECORD_BYTES
        for number, stage in enumerate(_stage_names(work, len(timing.stage_seconds))):
            is_stored = (plan.store.stage(stage) / "final.safetensors").exists()
            if stage not in counted_stages and not is_stored:
                seconds += timing.stage_seconds[number]
                stored_bytes += timing.stage_bytes[number]
            counted_stages.add(stage)
        seconds_by_trial.append(seconds)
    return seconds_by_trial, stored_bytes


def _stage_names(work: Work, count: int) -> list[str]:
    """Name a trial's stages, so that two trials which share a stage give it the same name.

    `_totals` then counts that stage once. If the stages' ids are unknown, or are not `count` in
    number, the names are made from the cell's own hash.
    """
    identity = work.trial.identity
    if identity is None or len(identity.stages) != count:
        return [f"{work.cell.key}-{number}" for number in range(count)]
    if _waits(work.cell):  # it will not share the stages of the noise that stands in for it
        return [f"{work.cell.settings['features']}-{stage}" for stage in identity.stages]
    return identity.stages


def _side_by_side(seconds: list[float], slot_count: int) -> float:
    """Return the seconds until all the trials have ended, if `slot_count` run at a time.

    Each slot that becomes free takes the longest trial that is left, as the real scheduler does.
    """
    end_times = [0.0] * slot_count  # a heap, so the slot that is free first is at index 0
    for length in sorted(seconds, reverse=True):
        heapq.heapreplace(end_times, end_times[0] + length)
    return max(end_times)


def _caveats(
    plan: Plan, timed_works: list[TimedWork], scaled_count: int, measured: MachineTimings
) -> list[str]:
    """Say in which ways the real run may differ from the estimate."""
    lines = []
    if waiting := sum(_waits(work.cell) for work, _ in timed_works):
        lines.append(f"This counts {counted(waiting, 'trial')} whose features are not there yet.")
    if plan.to_extract:
        sets = listed([str(feature_set) for feature_set in plan.to_extract])
        lines.append(f"Extracting the {sets} comes first, and is not counted.")
    if scaled_count:
        scaled = counted(scaled_count, "trial")
        lines.append(f"To be quick, it scaled the time of {scaled} from others.")
    if any(timing.may_end_early for _, timing in timed_works):
        lines.append("Trials that stop improving end sooner than this.")
    if measured.is_on_card:
        lines.append(
            "Each trial was timed alone on its GPU. Small ones share a GPU, so all may end sooner."
        )
    return lines
