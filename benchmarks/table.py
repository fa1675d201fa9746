"""`make bench`: every CPU figure beside its target. It takes most of an hour."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

sys.path[0] = str(Path(__file__).resolve().parent.parent)

from benchmarks import decode, train
from benchmarks.contest import ROOT, new_parser
from grid.plan import Plan
from grid.report.formats import Table
from grid.space import read_space
from mmt import api
from mmt.cli.options import data_root
from mmt.speed.hardware import prepare
from mmt.trial.build import learn_codec
from mmt.trial.data_folder import DataFolder
from mmt.trial.results_folder import Store

# Enough for translations of the right length, which is what the time to decode depends on.
BRIEF = {"dropout": 0.1, "learning_rate": 0.002, "warmup_updates": 200, "batch_tokens": 2048}
BRIEF |= {"batches_per_update": 1, "max_updates": 700, "average_last": 1}
FIRST_UPDATE = """import os
from mmt.trial import journal
from mmt import cli
journal.Journal.update_done = lambda *_: os._exit(0)
cli.main()"""


def timed(*arguments: Any, cores: int = 2) -> float:
    allowed = sorted(os.sched_getaffinity(0))[:cores]
    command = ["taskset", "-c", ",".join(map(str, allowed)), sys.executable, *map(str, arguments)]
    started = time.perf_counter()
    subprocess.run(command, cwd=ROOT, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - started


def grid_speedup(data: Path, out: Path) -> tuple[float, str]:
    """The eight trials of regularization-quick, or the six that need no features."""
    overrides = {} if (data / "features_resnet50").exists() else {"features": ["noise"]}
    plan = Plan(read_space("regularization-quick"), overrides, DataFolder(data), Store(out))
    places, alone = ["--data", data, "--device", "cpu", "--out"], 0.0
    learn_codec(plan.cells[0].config, plan.data)  # or only the first side would pay for it
    for cell in plan.cells:
        keys = [f"--set={key}={value}" for key, value in cell.given.items()]
        alone += timed("-m", "mmt", "train", *places, out / "alone", *keys, cores=1)
    keys = [f"--set={key}={values[0]}" for key, values in overrides.items()]
    together = timed("grid/run.py", "--space", plan.space.name, *places, out / "grid", *keys)
    return alone / together, f"{len(plan.cells)} trials in {together:,.0f} and {alone:,.0f} s"


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--model", type=Path, help="A trained Tiny. Default: train one briefly.")
    parser.add_argument("--grid-data", type=Path, help="For the grid's row. Default: --data.")
    parser.add_argument("--skip-grid", action="store_true", help="It is the slowest row.")
    given = parser.parse_args()
    data = data_root(given.data).resolve()
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch)
        prepare("cpu")
        model = given.model or Path(api.train(data, out, **BRIEF)["model"])
        step = train.measure(data, given.threads, updates=12, gated=True)
        search = decode.measure(data, model, given.threads)
        command = ["-c", FIRST_UPDATE, "train", "--data", data, "--out", out, "--device", "cpu"]
        start = median(timed(*command) for _ in range(3))
        grid_data = (given.grid_data or data).resolve()
        grid, sweep = (None, "") if given.skip_grid else grid_speedup(grid_data, out)
    rates = (
        f"{step['tokens_per_second']:,.0f} and {step['fairseq_tokens_per_second']:,.0f} tokens/s"
    )
    peak, their_peak = step["peak_mb"], step["fairseq_peak_mb"]
    peaks = f"{peak:,.0f} and {their_peak:,.0f} MB"
    ours, ctranslate2 = search["ours_seconds"], search["ctranslate2_seconds"]
    rows = [
        ["Training, x fairseq", step["ratio"], "3" if step["native_bf16"] else "1.6", rates],
        ["Share of the matrix-multiply limit", step["share_of_limit"], "", step["device"]],
        ["Gated, slower by", step["gated_slowdown"], "0.05 at most", ""],
        ["Gated and collapsed, slower by", step["collapsed_slowdown"], "0.05 at most", ""],
        ["Peak memory, x fairseq", peak / their_peak, "0.6 at most", peaks],
        ["Beam 5, x CTranslate2", ctranslate2 / ours, "1", f"{ours:.1f} and {ctranslate2:.1f} s"],
        ["Beam 5, x fairseq", search["fairseq_seconds"] / ours, "", ""],
        ["Lines equal to fairseq's", search["same_as_fairseq"], "0.99", ""],
        ["A grid on two cores, x one core", grid, "1.8", sweep],
        ["Seconds to the first update", start, "10 at most", ""],
    ]
    print(Table(["Work", "Measured", "Target", ""], rows).text())


if __name__ == "__main__":
    main()
