"""Time and memory where the input is large. It needs 13 GB of temporary disk."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

sys.path[0] = str(Path(__file__).resolve().parent.parent)

import numpy as np

from benchmarks.contest import ROOT, new_parser, show
from grid.plan.plan import Plan
from grid.space_files import read_space
from mmt import api
from mmt.data.readers.download import data_root
from mmt.data.split import Split
from mmt.store.folders import Store
from mmt.trial.data_folder import DataFolder
from mmt.trial.demo import write_world
from mmt.vision.stored import feature_path
from tests.planted import plant
from tests.toys import TOY, flags, write_lines

MEASURED = """import atexit, importlib, os, sys
from benchmarks.peers.serving import peak_megabytes
os.environ["MMT_CACHE"] = sys.argv.pop(1)
atexit.register(lambda: print(peak_megabytes()))
importlib.import_module(sys.argv.pop(1) + ".cli").main()"""
NO_SEARCH = flags(beam=1, output_ratio=0, output_margin=1, audit_shuffles=1)


def measured(folder: Path, package: str, *arguments: Any) -> dict[str, float]:
    """A whole command, with an empty cache."""
    command = [sys.executable, "-c", MEASURED, tempfile.mkdtemp(dir=folder), package, *arguments]
    started = time.perf_counter()
    done = subprocess.run(list(map(str, command)), cwd=ROOT, stdout=subprocess.PIPE, check=True)
    return {"seconds": time.perf_counter() - started, "peak_mb": float(done.stdout.split()[-1])}


def write_corpus(folder: Path, splits: dict[str, Split], copies: int) -> Path:
    """Each further copy spells its long words afresh, so that the vocabulary grows too."""
    for name in ("train", "val"):
        for language, lines in {"en": splits[name].source, "de": splits[name].target}.items():
            spelled = (
                " ".join(word + str(copy or "") * (len(word) > 8) for word in line.split())
                for copy in range(copies if name == "train" else 1)
                for line in lines or []
            )
            write_lines(folder / f"{name}.{language}", spelled)
    return folder


def text(folder: Path, splits: dict[str, Split]) -> dict[str, Any]:
    """Up to the first update and the end of the trial."""
    arguments = ["train", "--out", folder / "out", *flags(max_updates=1), *NO_SEARCH, "--data"]
    corpora = {n: write_corpus(folder / str(n), splits, n) for n in (1, 10)}
    return {f"text x {n}": measured(folder, "mmt", *arguments, at) for n, at in corpora.items()}


def regions(folder: Path, splits: dict[str, Split]) -> dict[str, Any]:
    write_corpus(folder, splits, 1)
    block = np.random.default_rng(0).random((100, 1024, 14, 14), np.float32).astype(np.float16)
    for name in ("train", "val"):
        path, rows = feature_path(folder, "resnet", name, "res4frelu"), len(splits[name])
        path.parent.mkdir(exist_ok=True)
        stored = np.lib.format.open_memmap(path, "w+", np.float16, (rows, *block.shape[1:]))
        for start in range(0, rows, len(block)):
            stored[start : start + len(block)] = block[: rows - start]
    keys = flags(fusion="doubly_attentive", max_updates=10)
    arguments = ["train", "--data", folder, "--out", folder / "out", *keys, *NO_SEARCH]
    return {"regions": measured(folder, "mmt", *arguments)}


def streaming(folder: Path, splits: dict[str, Split]) -> dict[str, Any]:
    settings = TOY | {"merges": 500, "max_updates": 1, "beam": 1, "output_ratio": 0}
    model = api.train(write_corpus(folder, splits, 1), folder / "out", **settings)["model"]
    lines, figures = splits["train"].source * 4, {}
    for count in (10_000, 100_000):
        source = write_lines(folder / "input.txt", lines[:count])
        figures[f"translate {count}"] = measured(
            folder, "mmt", "translate", model, "--input", source
        )
    return figures


def report(folder: Path, splits: dict[str, Split]) -> dict[str, Any]:
    """Made-up results for 500 trials of 1,000 test sentences: 25 settings with their controls."""
    world = write_world(folder / "world", {"train": 8, "val": 4, "test": 4})
    axes = {"weight_decay": "0,1e-4,1e-3,1e-2,0.1", "dropout": "0,0.1,0.2,0.3,0.4"}
    overrides = {key: values.split(",") for key, values in axes.items()}
    plan = Plan(read_space("audit-grid"), overrides, DataFolder(world), Store(folder))
    assert len(plan.cells) == 500
    for cell in plan.cells:
        plant(cell, gain=0, wrong_cost=1)
    arguments = ["--space", "audit-grid", "--data", world, "--out", folder, "--report-only"]
    arguments += flags(**axes)
    passes = ("report and a new MLflow store", "report")
    return {name: measured(folder, "grid", *arguments) for name in passes}


def listing(folder: Path, splits: dict[str, Split]) -> dict[str, Any]:
    """One real trial's records, as 600 systems of five seeds."""
    world = write_world(folder / "world", {"train": 8, "val": 4, "test": 4})
    store = Store(folder / "out")
    real = store.trial(api.train(world, store.root, **TOY, fusion="gated")["id"])
    records = {name: real.read_if_whole(name) for name in ("config", "provenance", "result")}
    for n in range(1, 3000):
        for keys in ("config", "system"):
            records["config"][keys] |= {"seed": n % 5, "weight_decay": n // 5 / 1000}
        for name, record in records.items():
            store.trial(f"{n:016x}").write(name, record)
    arguments = ["trials", "--out", store.root, "--sort", "val_bleu"]
    return {"list 3,000 trials": measured(folder, "mmt", *arguments)}


if __name__ == "__main__":
    parts = {part.__name__: part for part in (text, regions, streaming, report, listing)}
    parser = new_parser(__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    given = parser.parse_args()
    multi30k = DataFolder(data_root(given.data)).splits("en-de")
    for name in given.parts:
        with tempfile.TemporaryDirectory() as scratch:
            show(parts[name](Path(scratch), multi30k), given.json)
