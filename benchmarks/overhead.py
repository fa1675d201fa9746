"""What the grid itself costs, with trials of almost no work."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

sys.path[0] = str(Path(__file__).resolve().parent.parent)

from benchmarks.contest import ROOT, new_parser, show
from mmt import api
from mmt.speed.hardware import prepare
from mmt.trial.demo import write_world

TRIFLE = {"layers": 1, "width": 8, "feed_forward": 8, "heads": 1, "merges": 0, "max_updates": 1}
TRIFLE |= {"beam": 1, "output_ratio": 0, "output_margin": 1, "average_last": 1}
DRIVER = """import atexit, sys
from benchmarks.peers.serving import peak_megabytes
from grid.cli import main
atexit.register(lambda: print(peak_megabytes()))
main()"""


def sweep(folder: Path, trials: int, *flags: str) -> tuple[float, float]:
    """The seconds that the whole command takes, and the driver's peak megabytes."""
    space = folder / "trifles.yaml"
    space.write_text(f"fixed: {TRIFLE}\nseeds: {list(range(trials))}\n")
    places = ["--space", space, "--data", folder / "world", "--out", folder / str(trials)]
    started = time.perf_counter()
    command = [sys.executable, "-c", DRIVER, *map(str, places), "--device", "cpu", *flags]
    done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True)
    return time.perf_counter() - started, float(done.stdout.split()[-1])


def measure(counts: list[int]) -> dict[str, Any]:
    figures: dict[str, Any] = {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        world = write_world(folder / "world", {"train": 8, "val": 4, "test": 4})
        prepare("cpu", threads=1)
        api.train(world, folder / "alone", "cpu", **TRIFLE, seed=0)
        started = time.perf_counter()
        for seed in range(1, 21):
            api.train(world, folder / "alone", "cpu", **TRIFLE, seed=seed)
        figures["trial_seconds"] = alone = (time.perf_counter() - started) / 20
        for trials in counts:
            seconds, figures[f"driver_mb_at_{trials}"] = sweep(folder, trials)
            added = seconds / trials - alone / len(os.sched_getaffinity(0))
            figures[f"added_seconds_a_trial_at_{trials}"] = added
        figures[f"seconds_again_at_{counts[-1]}"] = sweep(folder, counts[-1])[0]
        figures["seconds_to_list_10000"] = sweep(folder, 10_000, "--dry-run")[0]
    return figures


if __name__ == "__main__":
    parser = new_parser(__doc__)
    parser.add_argument("--trials", type=int, nargs="+", default=[100, 1000])
    given = parser.parse_args()
    show(measure(given.trials), given.json)
