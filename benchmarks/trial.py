"""Whole trials: where a quick one's time goes, and on busy cores."""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from benchmarks.contest import ROOT, contending, on_the_same_cores
from grid.space_files import read_space

QUICK = {key: values[0] for key, values in read_space("audit-quick").fixed.items()}
PARTS = {  # each without those that it calls
    "Updates": ("mmt.training.trainer", "Trainer._epoch"),
    "Validation": ("mmt.training.trainer", "Trainer.validate"),
    "Checkpoints": ("mmt.training.trainer", "Trainer.run"),
    "Search": ("mmt.translation.translator", "Translator.search"),
    "Scores, and NLL with wrong images": ("mmt.trial.training", "evaluate"),
}


def contend(data: str) -> None:
    from mmt.resolve import resolve
    from mmt.speed.hardware import prepare
    from mmt.store.folders import Store
    from mmt.trial.data_folder import DataFolder
    from mmt.trial.run import run_trial

    seconds = dict.fromkeys(PARTS, 0.0)

    def timed(name: str, work: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            started, counted = time.process_time(), sum(seconds.values())
            result = work(*arguments)
            seconds[name] += time.process_time() - started - (sum(seconds.values()) - counted)
            return result

        return call

    for name, (module, member) in PARTS.items():
        kind, _, method = member.rpartition(".")
        owner = getattr(import_module(module), kind) if kind else import_module(module)
        setattr(owner, method, timed(name, getattr(owner, method)))
    features = "resnet" if Path(data, "features_resnet50").exists() else "noise"
    config = resolve(QUICK | {"fusion": "gated", "features": features})
    with tempfile.TemporaryDirectory() as out:
        run_trial(config, DataFolder(Path(data)), Store(Path(out)), prepare("cpu", threads=1))
    seconds["Starting"] = time.process_time() - sum(seconds.values())
    used = os.times()
    print(json.dumps(seconds | {"Compiling kernels": used.children_user + used.children_system}))


def seconds_by_part(data: Path) -> dict[str, float]:
    """On one core, from an empty cache."""
    with tempfile.TemporaryDirectory() as cache, on_the_same_cores(1):
        variables = os.environ | {"OMP_NUM_THREADS": "1", "MMT_CACHE": cache}
        command = [*contending("benchmarks.trial"), str(data)]
        return json.loads(subprocess.check_output(command, cwd=ROOT, env=variables))


def when_busy(data: Path) -> float:
    """The CPU time of a short `mmt train` beside a spinning process on each core, over that of
    the same on one thread."""
    keys = QUICK | {"max_updates": 40, "beam": 1, "output_ratio": 1}
    variables = {k: v for k, v in os.environ.items() if not k.startswith(("OMP_", "GOMP_"))}

    def cpu_seconds(*flags: str) -> float:
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        with tempfile.TemporaryDirectory() as out:
            command = [sys.executable, "-m", "mmt", "train", "--data", str(data), "--out", out]
            command += ["--device", "cpu", *flags, *(f"--set={k}={v}" for k, v in keys.items())]
            subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, check=True)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime

    spin = [sys.executable, "-c", "while True: pass"]
    spinning = [subprocess.Popen(spin) for _ in os.sched_getaffinity(0)]
    try:
        return cpu_seconds() / cpu_seconds("--threads", "1")
    finally:
        for process in spinning:
            process.kill()
            process.wait()
