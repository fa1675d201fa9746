"""`--estimate`: the hours and the disk that a launch will take.

Trials of one *kind* take the same time, so one of each is timed. If there are too many kinds for
about a minute, the rest are scaled from a timed kind of their *family*, by `Trial.cost`.
"""

import heapq
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

from grid.design import Cell
from grid.launch.cluster import Cluster
from grid.launch.resources import Request
from grid.launch.timing import Measured, measure, slots
from grid.plan.plan import Plan
from mmt.store.records import Status
from mmt.support.console import counted, disk_size, duration, listed, say
from mmt.support.files import free_bytes
from mmt.trial.base import Trial
from mmt.trial.timing import Timing
from mmt.vision.sources import format_features, parse_features

STARTING_SECONDS = 25  # Ray, its workers and the report
RECORD_BYTES = 600_000  # a trial's translations, figures and MLflow run
SAME_SPEED = {"seed", "weight_decay", "label_smoothing", "dropout", "clip_norm", "warmup_updates"}
SAME_SPEED |= {"feature_norm", "shaping", "pair"}
FAMILY_KEYS = ("audit", "backbone", "size", "width", "layers", "objective", "critic_epochs")

Keys = tuple[Any, ...]


@dataclass(frozen=True)
class Work:
    """A cell that is left to run."""

    cell: Cell
    trial: Trial[Any]  # its own or, while its features are absent, the same on noise
    kind: Keys
    family: Keys


def estimate_lines(plan: Plan, request: Request, address: str | None) -> list[str]:
    """Time some of a plan's trials, and return what to tell the user about all that are left."""
    results = plan.results()
    left = [cell for cell in results.cells if cell.status().can_run or _waits(cell)]
    works = [_work_of(plan, cell) for cell in left]
    nothing = [f"{plan.space.name} has no trial to time: that takes 0 hours and no more disk."]
    if not works:
        return nothing

    samples, needed = _samples(works)
    say(f"Timing a few updates of up to {counted(len(samples), 'kind')} of trial")
    with Cluster(request, address) as cluster:
        measured = measure(plan, [sample.trial for sample in samples], needed, cluster)
        side_by_side = slots(cluster, measured.is_on_card)
        is_here = cluster.address is None

    timed = {}
    for sample, timing in zip(samples, measured.timings, strict=True):
        if timing:
            timed[sample.kind] = sample, timing
    timings = [(work, timing) for work in works if (timing := _timing_of(work, timed))]
    if untimed := len(works) - len(timings):
        say(f"{counted(untimed, 'trial')} cannot be timed, as audits cannot, and are not counted.")
    if not timings:
        return nothing

    seconds, stored_bytes = _totals(plan, timings)
    cost = Cost(seconds, stored_bytes, side_by_side, measured)
    least, most = results.trial_bounds() if plan.design.looks else (0, 0)
    ended = len(plan.cells) - len(timings)
    fewest = max(len(timings), least - ended)
    lines = [cost.of(fewest)]
    if most - ended > fewest:
        lines.append(f"If the results call for every further seed, {cost.of(most - ended)}")

    machine = "this machine's" if is_here else "the workers'"
    largest_checkpoint = max(timing.checkpoint_bytes for _, timing in timings)
    checkpoint_bytes = min(side_by_side, len(timings)) * largest_checkpoint
    lines.append(
        f"That is with {side_by_side} at a time on {machine} {measured.hardware}, in "
        f"{measured.precision}. Checkpoints take {disk_size(checkpoint_bytes)} more while it runs, "
        f"and {disk_size(free_bytes(plan.store.root))} are free."
    )
    scaled = sum(work.kind not in timed for work, _ in timings)
    return lines + _reservations(plan, timings, scaled, measured)


@dataclass(frozen=True)
class Cost:
    """What the trials that are left take, and so what any number like them would."""

    seconds: list[float]  # of each trial
    stored_bytes: int  # of all
    slots: int
    measured: Measured

    def of(self, trials: int) -> str:
        """Return a sentence on the time and the disk of this many trials."""
        scale = trials / len(self.seconds)
        wall = STARTING_SECONDS + scale * _side_by_side(self.seconds, self.slots)
        minutes = f" ({duration(wall)})" if wall < 3600 else ""
        machine_hours = scale * sum(self.seconds) / 3600
        unit = "GPU hours" if self.measured.is_on_card else "hours of one trial's CPUs"
        return (
            f"{counted(trials, 'trial')} to run: about {_hours(wall / 3600)} hours{minutes} "
            f"and {disk_size(scale * self.stored_bytes)} of disk. "
            f"Together they take {_hours(machine_hours)} {unit}."
        )


def _hours(count: float) -> str:
    return f"{count:,.0f}" if count >= 10 else f"{count:.2g}"


def _waits(cell: Cell) -> bool:
    return cell.status() == Status.WAITING


def _work_of(plan: Plan, cell: Cell) -> Work:
    settings = dict(cell.system.settings)
    trial = plan.trials[cell]
    if "features" in settings:
        _, feature_set = parse_features(settings["features"])
        settings["features"] = feature_set  # a control is as large as the set that it stands for
        if _waits(cell):
            trial = plan.trial_with(cell, {"features": format_features("noise", feature_set)})

    sentences = plan.experiment.sizes[settings["pair"]].get("train")
    kind = [sentences]
    for key, value in settings.items():
        if key not in SAME_SPEED and not key.endswith("_rate"):
            kind.append((key, str(value)))
    family = [sentences, *(settings.get(key) for key in FAMILY_KEYS)]
    return Work(cell, trial, tuple(kind), tuple(family))


def _samples(works: list[Work]) -> tuple[list[Work], int]:
    """Choose one trial of each kind to time, and count those that must be: one of each family.

    Those come first. Otherwise, the more a kind adds to the total, the sooner it is timed.
    """
    shares: Counter[Keys] = Counter()
    by_kind: dict[Keys, Work] = {}
    for work in sorted(works, key=lambda work: _waits(work.cell)):  # real inputs time best
        if work.trial.identity:
            shares[work.kind] += round(work.trial.cost())
            by_kind.setdefault(work.kind, work)

    by_family: dict[Keys, Work] = {}
    others = []
    for kind, _ in shares.most_common():
        work = by_kind[kind]
        if work.family in by_family:
            others.append(work)
        else:
            by_family[work.family] = work
    return [*by_family.values(), *others], len(by_family)


def _timing_of(work: Work, timed: dict[Keys, tuple[Work, Timing]]) -> Timing | None:
    """Return the timing of a trial's kind, or else scale that of the most similar in its family."""
    if work.kind in timed:
        return timed[work.kind][1]
    relatives = [(sample, time) for sample, time in timed.values() if sample.family == work.family]
    if not relatives:
        return None
    sample, timing = max(relatives, key=lambda pair: len(set(pair[0].kind) & set(work.kind)))
    ratio = work.trial.cost() / sample.trial.cost() if sample.trial.cost() else 1
    return replace(timing, stage_seconds=[ratio * seconds for seconds in timing.stage_seconds])


def _totals(plan: Plan, timings: list[tuple[Work, Timing]]) -> tuple[list[float], int]:
    """Return each trial's seconds, and the bytes of all. A stage counts once, or not if stored."""
    seconds = []
    stored_bytes = 0
    seen = set()
    for work, timing in timings:
        seconds.append(timing.other_seconds)
        stored_bytes += timing.model_bytes + RECORD_BYTES
        stages = _stage_names(work, len(timing.stage_seconds))
        for stage, time, size in zip(stages, timing.stage_seconds, timing.stage_bytes, strict=True):
            is_stored = (plan.store.stage(stage) / "final.safetensors").exists()
            if stage not in seen and not is_stored:
                seconds[-1] += time
                stored_bytes += size
            seen.add(stage)
    return seconds, stored_bytes


def _stage_names(work: Work, count: int) -> list[str]:
    """Name a trial's stages, so that two trials which share a stage give it the same name."""
    identity = work.trial.identity
    if identity is None or len(identity.stages) != count:
        return [f"{work.cell.key}-{number}" for number in range(count)]
    if _waits(work.cell):  # it will not share the stages of the noise that stands in for it
        return [f"{work.cell.settings['features']}-{stage}" for stage in identity.stages]
    return identity.stages


def _side_by_side(seconds: list[float], slots: int) -> float:
    """Return when the last trial ends, if each slot that is free takes the longest that is left."""
    ends = [0.0] * slots
    for length in sorted(seconds, reverse=True):
        heapq.heapreplace(ends, ends[0] + length)
    return max(ends)


def _reservations(
    plan: Plan, timings: list[tuple[Work, Timing]], scaled: int, measured: Measured
) -> list[str]:
    """Say in which ways the real run may differ from the estimate."""
    lines = []
    if waiting := sum(_waits(work.cell) for work, _ in timings):
        lines.append(f"This counts {counted(waiting, 'trial')} whose features are not there yet.")
    if plan.to_extract:
        sets = listed([str(wanted) for wanted in plan.to_extract])
        lines.append(f"Extracting the {sets} comes first, and is not counted.")
    if scaled:
        lines.append(f"To be quick, it scaled the time of {counted(scaled, 'trial')} from others.")
    if any(timing.may_end_early for _, timing in timings):
        lines.append("Trials that stop improving end sooner than this.")
    if measured.is_on_card:
        lines.append("Each trial was timed alone on its GPU. Small ones share a GPU, and may gain.")
    return lines
