"""`make bench`: every CPU figure beside its target. It takes an hour or two."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

sys.path[0] = str(Path(__file__).resolve().parent.parent)

from benchmarks import decode, train, trial
from benchmarks.contest import ROOT, new_parser
from grid.plan.plan import Plan
from grid.space_files import read_space
from mmt import api
from mmt.data.readers.download import data_root
from mmt.speed.hardware import prepare
from mmt.store.folders import Store
from mmt.support.table import Column, Row, Table
from mmt.trial.build import learn_codec
from mmt.trial.data_folder import DataFolder

# Enough for translations of the right length, which is what the time to decode depends on.
BRIEF = {"dropout": 0.1, "learning_rate": 0.002, "warmup_updates": 200, "batch_tokens": 2048}
BRIEF |= {"batches_per_update": 1, "max_updates": 400, "average_last": 1}
FIRST_UPDATE = """import os
from mmt.trial import progress
from mmt import cli
progress.ProgressLog.update_done = lambda *_: os._exit(0)
cli.main()"""


def timed(*arguments: Any, cores: int = 2) -> float:
    allowed = sorted(os.sched_getaffinity(0))[:cores]
    command = ["taskset", "-c", ",".join(map(str, allowed)), sys.executable, *map(str, arguments)]
    started = time.perf_counter()
    subprocess.run(command, cwd=ROOT, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - started


def grid_speedup(data: Path, out: Path) -> tuple[float, str]:
    """Two seeds of regularization-quick: eight trials, or the six that need no features."""
    overrides = {} if (data / "features_resnet50").exists() else {"features": ["noise"]}
    overrides["seed"] = ["1", "2"]
    plan = Plan(read_space("regularization-quick"), overrides, DataFolder(data), Store(out))
    places, alone = ["--data", data, "--device", "cpu", "--out"], 0.0
    first = plan.trials[plan.cells[0]]
    learn_codec(first.config, first.data)  # or only the first side would pay for it
    for cell in plan.cells:
        given = plan.designer.given(cell.system.id, cell.seed)
        keys = [f"--set={key}={value}" for key, value in given.items()]
        alone += timed("-m", "mmt", "train", *places, out / "alone", *keys, cores=1)
    keys = [f"--set={key}={','.join(values)}" for key, values in overrides.items()]
    together = timed("grid/run.py", "--space", plan.space.name, *places, out / "grid", *keys)
    return alone / together, f"{len(plan.cells)} trials in {together:,.0f} and {alone:,.0f} s"


def training_rows(data: Path, threads: int) -> list[list[Any]]:
    tiny = train.measure(data, threads, updates=24, gated=True)
    lstm = train.measure(data, threads, updates=96, backbone="lstm")
    targets, rows = {"Tiny": "3" if tiny["native_bf16"] else "1.47", "LSTM": ""}, []
    for name, step in {"Tiny": tiny, "LSTM": lstm}.items():
        rates = " and ".join(f"{step[f'{who}tokens_per_second']:,.0f}" for who in ("", "fairseq_"))
        ours, theirs = step["peak_mb"], step["fairseq_peak_mb"]
        rows += [
            [f"Training {name}, x fairseq", step["ratio"], targets[name], f"{rates} tokens/s"],
            ["  share of the matrix-multiply limit", step["share_of_limit"], "", step["device"]],
            ["  peak memory, x fairseq", ours / theirs, "", f"{ours:,.0f} and {theirs:,.0f} MB"],
        ]
    return [
        *rows,
        ["Gated Tiny, slower by", tiny["gated_slowdown"], "0.05 at most", ""],
        ["  once its gate has collapsed", tiny["collapsed_slowdown"], "0.05 at most", ""],
    ]


def search_rows(data: Path, name: str, model: Path, threads: int) -> list[list[Any]]:
    found = decode.measure(data, model, threads, fairseq=False)
    ours, theirs = found["ours_seconds"], found["ctranslate2_seconds"]
    rows = [
        [f"Beam 5 on {name}, x CTranslate2", theirs / ours, "1", f"{ours:.1f} and {theirs:.1f} s"],
        ["  lines equal to its", found["same_as_ctranslate2"], "0.99", ""],
    ]
    if "bf16_seconds" not in found:
        return [*rows, ["  in bf16, x its int8", None, "1", "this processor has no bf16"]]
    return [
        *rows,
        ["  in bf16, x its int8", found["int8_seconds"] / found["bf16_seconds"], "1", ""],
        ["  in bf16, change in BLEU", found["bf16_bleu"] - found["ours_bleu"], "within 0.1", ""],
    ]


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--model", type=Path, help="A trained Tiny. Default: train one briefly.")
    parser.add_argument("--quick-model", type=Path, help="The same, of the quick recipe.")
    parser.add_argument("--grid-data", type=Path, help="For whole trials. Default: --data.")
    parser.add_argument("--skip-grid", action="store_true", help="It is the slowest row.")
    given = parser.parse_args()
    data = data_root(given.data).resolve()
    small = (given.grid_data or data).resolve()
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch)
        prepare("cpu")
        tiny = given.model or Path(api.train(data, out, **BRIEF)["model"])
        quick = given.quick_model or Path(api.train(small, out, **trial.QUICK)["model"])
        rows = training_rows(data, given.threads)
        rows += search_rows(data, "Tiny", tiny, given.threads)
        rows += search_rows(data, "the quick model", quick, given.threads)
        parts, busy = trial.seconds_by_part(small), trial.when_busy(small)
        command = ["-c", FIRST_UPDATE, "train", "--data", data, "--out", out, "--device", "cpu"]
        start = median(timed(*command) for _ in range(3))
        grid, sweep = (None, "") if given.skip_grid else grid_speedup(small, out)
    rows += [
        ["CPU seconds of a gated quick trial", sum(parts.values()), "", ""],
        ["CPU time on busy cores, x one thread", busy, "1.3 at most", ""],
        ["A grid on two cores, x one core", grid, "1.8", sweep],
        ["Seconds to the first update", start, "10 at most", ""],
    ]
    header = list(map(Column, ["Work", "Measured", "Target", ""]))
    print(Table(header, list(map(Row, rows))).text(), end="\n\n")
    print(Table.of({"Part of the quick trial": k, "Seconds": v} for k, v in parts.items()).text())


if __name__ == "__main__":
    main()
