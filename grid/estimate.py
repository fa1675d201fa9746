"""`--estimate`: the hours and the disk that a launch will take, timed on this machine."""

import heapq
import shutil
from typing import Any

import torch

from grid.design import Cell
from grid.launch.connection import usable_cpus
from grid.launch.resources import Request
from grid.plan.plan import Plan
from mmt.speed.hardware import Hardware, prepare
from mmt.store.records import Status
from mmt.support.console import counted, disk_size, duration, say, track
from mmt.trial.timing import Timing

STARTING_SECONDS = 25  # Ray, its workers and the report
RECORD_BYTES = 600_000  # a trial's translations, figures and MLflow run
SAME_SPEED = {"seed", "weight_decay", "label_smoothing", "dropout", "clip_norm", "warmup_updates"}
SAME_SPEED |= {"feature_norm", "shaping"}


def estimate_lines(plan: Plan, request: Request, address: str | None) -> list[str]:
    results = plan.results()
    cells = [cell for cell in results.cells if cell.status().can_run]
    if waiting := sum(cell.status() == Status.WAITING for cell in results.cells):
        say(f"The estimate is without extraction, and the {counted(waiting, 'cell')} that wait.")
    device = "cpu" if request.gpus == 0 else request.device
    hardware = prepare(device, request.precision, request.cpus)
    kinds = {_kind(cell): cell for cell in cells}
    say(f"Timing a few updates of {counted(len(kinds), 'kind')} of trial")
    timings = {
        kind: timing
        for kind, cell in track(list(kinds.items()), "Timing")
        if (timing := plan.trials[cell].time(plan.store, hardware))
    }
    if untimed := sum(_kind(cell) not in timings for cell in cells):
        say(f"{counted(untimed, 'audit')} cannot be timed, so the estimate is without them.")
    if not (cells := [cell for cell in cells if _kind(cell) in timings]):
        return [f"{plan.space.name} has no trial to train: that takes 0 hours and no more disk."]
    seconds, stored = _work(plan, {cell: timings[_kind(cell)] for cell in cells})
    slots = _slots(hardware, request)
    passing = min(slots, len(cells)) * max(timing.checkpoint_bytes for timing in timings.values())

    def line(count: int) -> str:
        scale = count / len(cells)
        wall = STARTING_SECONDS + scale * _side_by_side(seconds, slots)
        return (
            f"{counted(count, 'trial')} to run: about {wall / 3600:.2g} hours ({duration(wall)}) "
            f"and {disk_size(scale * stored)} of disk."
        )

    least, most = results.trial_bounds() if plan.design.looks else (0, 0)
    ended = len(plan.cells) - len(cells)
    fewest = max(len(cells), least - ended)
    lines = [line(fewest)]
    if most - ended > fewest:
        lines.append(f"If the results call for every further seed, {line(most - ended)}")
    lines.append(
        f"That is with {slots} at a time on this machine's {hardware.name}, in "
        f"{hardware.precision}. Checkpoints take {disk_size(passing)} more while it runs, and "
        f"{disk_size(_free_bytes(plan))} are free."
    )
    if any(timing.may_end_early for timing in timings.values()):
        lines.append("Trials that stop improving end sooner than this.")
    if address:
        lines.append(
            "The cluster's workers were not timed. Run this on one, and divide by their number."
        )
    return lines


def _kind(cell: Cell) -> tuple[Any, ...]:
    """What decides a trial's time."""
    keys = cell.system.settings.items()
    return tuple((k, str(v)) for k, v in keys if k not in SAME_SPEED and not k.endswith("_rate"))


def _work(plan: Plan, timings: dict[Cell, Timing]) -> tuple[list[float], int]:
    """Each trial's seconds, and the bytes of all. A stage counts once, and not if it is stored."""
    seconds, stored, seen = [], 0, set()
    for cell, timing in timings.items():
        seconds.append(timing.other_seconds)
        stored += timing.model_bytes + RECORD_BYTES
        stages = zip(cell.stages, timing.stage_seconds, timing.stage_bytes, strict=True)
        for stage, time, size in stages:
            if stage not in seen and not (plan.store.stage(stage) / "final.safetensors").exists():
                seconds[-1] += time
                stored += size
            seen.add(stage)
    return seconds, stored


def _slots(hardware: Hardware, request: Request) -> int:
    """Trials that share a card slow each other, so a card counts as one."""
    if hardware.device.type == "cuda":
        return torch.cuda.device_count()
    return max(1, usable_cpus() // request.cpus)


def _side_by_side(seconds: list[float], slots: int) -> float:
    ends = [0.0] * slots
    for length in sorted(seconds, reverse=True):
        heapq.heapreplace(ends, ends[0] + length)
    return max(ends)


def _free_bytes(plan: Plan) -> int:
    root = plan.store.root
    return shutil.disk_usage(
        next(folder for folder in (root, *root.parents) if folder.exists())
    ).free
