"""The GPU path: checks against the CPU, then speed beside plain PyTorch. Needs no Ray.

python benchmarks/gpu.py --data MULTI30K [--parts checks speed sharing recipe regions reuse]

With no card, or with `--parts host`, it measures the host's side.
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from unittest.mock import patch

ROOT = Path(__file__).resolve().parent.parent
sys.path[0] = str(ROOT)

import torch

from benchmarks.host import host_figures
from benchmarks.ours import Steps
from benchmarks.plain import PlainSteps
from mmt.resolve import resolve
from mmt.speed.hardware import prepare, release_memory
from mmt.store.folders import Store
from mmt.trial.data_folder import DataFolder
from mmt.trial.run import run_trial

TRIALS_TO_A_CARD = (1, 2, 4, 8)


def checks(data: Path) -> dict[str, Any]:
    def check(selection: str) -> str:
        command = [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "tests/speed/test_cuda.py",
            "-k",
            selection,
        ]
        with tempfile.TemporaryDirectory() as scratch:
            command.append(f"--basetemp={scratch}")
            done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stdout)
        return done.stdout.splitlines()[-1]

    selections = ["transformer", "lstm", "not transformer and not lstm"]
    with ThreadPoolExecutor() as pool:
        return dict(zip(selections, pool.map(check, selections), strict=True))


def speed(data: Path) -> dict[str, Any]:
    """Target tokens a second over whole epochs, taking turns. Plain PyTorch gets its best type."""
    ours = Steps(data, prepare("cuda"))
    batches = [[ours.examples.batch(rows) for rows in update] for update in ours.epoch]
    words = len(ours.trainer.translator.codec.target)
    torch.backends.cuda.matmul.allow_tf32 = True
    plain_tf32, plain_bf16 = PlainSteps(words, bf16=False), PlainSteps(words, bf16=True)
    turns = {
        "ours": lambda: ours.seconds(ours.epoch),
        "plain_tf32": lambda: plain_tf32.seconds(batches),
        "plain_bf16": lambda: plain_bf16.seconds(batches),
    }
    _, *rounds = ({name: turn() for name, turn in turns.items()} for _ in range(3))
    tokens = len(rounds) * ours.tokens(ours.epoch)
    rates = {name: tokens / sum(round_seconds[name] for round_seconds in rounds) for name in turns}
    torch.backends.cuda.matmul.allow_tf32 = False
    return rates | {"ratio": rates["ours"] / max(rates["plain_tf32"], rates["plain_bf16"])}


def _share(data: Path, index: int, barrier: Any, rates: Any) -> None:
    steps = Steps(data, prepare("cuda", threads=1))
    steps.seconds(steps.epoch)
    for count in TRIALS_TO_A_CARD:
        barrier.wait()
        if index < count:
            rates.put((count, steps.tokens(steps.epoch * 2), steps.seconds(steps.epoch * 2)))


def sharing(data: Path) -> dict[str, Any]:
    """The tokens a second of all trials together, each in a process of its own."""
    spawn, most = multiprocessing.get_context("spawn"), max(TRIALS_TO_A_CARD)
    barrier, queue = spawn.Barrier(most), spawn.Queue()
    for index in range(most):
        spawn.Process(target=_share, args=(data, index, barrier, queue), daemon=True).start()
    reports = [queue.get(timeout=180) for _ in range(sum(TRIALS_TO_A_CARD))]
    return {
        str(count): sum(tokens for n, tokens, _ in reports if n == count)
        / max(seconds for n, _, seconds in reports if n == count)
        for count in TRIALS_TO_A_CARD
    }


def recipe(data: Path) -> dict[str, Any]:
    """One whole Tiny trial alone on the card, with validation, checkpoints and decoding."""
    with tempfile.TemporaryDirectory() as out:
        store, started = Store(Path(out)), time.perf_counter()
        result = run_trial(resolve({"patience": None}), DataFolder(data), store, prepare("cuda"))
        history = store.trial(result["id"]).history()
    return {
        "seconds": time.perf_counter() - started,
        "seconds_in_updates": sum(row["seconds"] for row in history[1:]),
        "updates": history[-1]["update"],
        "target_seconds_on_an_h100": 40,
    }


def regions(data: Path) -> dict[str, Any]:
    """`doubly_attentive` on noise regions: kept on the card, and sent batch by batch."""
    figures = {}
    for place, share in {"on_the_card": "1", "prefetched": "0.01"}.items():
        torch.cuda.reset_peak_memory_stats()
        with patch.dict(os.environ, MMT_CARD_SHARE=share):
            steps = Steps(data, prepare("cuda"), fusion="doubly_attentive", features="noise")
        seconds = [steps.seconds(steps.epoch) for _ in range(2)][1]
        figures[place] = {
            "tokens_per_second": steps.tokens(steps.epoch) / seconds,
            "peak_gb": torch.cuda.max_memory_reserved() / 1e9,
        }
        del steps
        release_memory(torch.device("cuda"))
    return figures


def reuse(data: Path) -> dict[str, Any]:
    """The memory that one process holds after each of several short trials. It must not grow."""
    held = []
    with tempfile.TemporaryDirectory() as out:
        for seed in range(4):
            config = resolve({"max_epochs": 2, "seed": seed, "beam": 1})
            run_trial(config, DataFolder(data), Store(Path(out)), prepare("cuda"))
            held.append(torch.cuda.memory_reserved() / 1e9)
    if held[-1] > held[0] + 0.1:
        sys.exit(f"A reused worker holds more after each trial: {held} GB.")
    return {"gb_after_each_trial": held}


def main() -> None:
    on_card = {part.__name__: part for part in (checks, speed, sharing, recipe, regions, reuse)}
    parts, has_card = on_card | {"host": host_figures}, torch.cuda.is_available()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--parts", nargs="+", choices=parts)
    arguments = parser.parse_args()
    names = arguments.parts or (list(on_card) if has_card else ["host"])
    if not has_card and names != ["host"]:
        sys.exit("torch sees no GPU. Only `--parts host` needs none.")
    device = torch.cuda.get_device_name() if has_card else "no card"
    print(json.dumps({"device": device, "torch": torch.__version__}))
    for name in names:
        print(json.dumps({name: parts[name](arguments.data)}), flush=True)


if __name__ == "__main__":
    main()
