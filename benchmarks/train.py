"""Training Tiny on the CPU beside real fairseq: the same batches, an update each in turn."""

import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

sys.path[0] = str(Path(__file__).resolve().parent.parent)

import torch

from benchmarks.contest import Contestant, new_parser, peer, show
from benchmarks.ours import Steps
from benchmarks.peers.serving import serve
from mmt.cli.options import data_root
from mmt.data.vocabulary import PAD
from mmt.speed.hardware import Hardware, native_bf16, prepare
from mmt.support.console import track

WARM_UP = 2
COLLAPSED_LOGIT = -95.0  # its sigmoid is subnormal in float32


def contend(data: str, threads: str, variant: str) -> None:
    gated = {} if variant == "ours" else {"fusion": "gated", "features": "noise"}
    steps = Steps(Path(data), prepare("cpu", threads=int(threads)), **gated)
    if variant == "collapsed":
        steps.trainer.learner.actor.fusion.gate.linear.bias.data.fill_(COLLAPSED_LOGIT)

    def turn(work: Any) -> None:
        if work == "validate":
            steps.trainer.validate(steps.stage)
        else:
            steps.seconds([steps.epoch[work]])

    serve(turn)


def ours(data: Path, threads: int, variant: str) -> Contestant:
    call = "import sys; from benchmarks.train import contend; contend(*sys.argv[1:])"
    return Contestant([sys.executable, "-c", call, data.resolve(), threads, variant], threads)


def write_job(steps: Steps, count: int, threads: int, folder: Path) -> None:
    def pairs(rows: Any) -> list[Any]:
        batch = steps.examples.batch(rows)
        sides = ([row[row != PAD].tolist() for row in side] for side in batch[:2])
        return list(zip(*sides, strict=True))

    translator = steps.trainer.translator
    job = {"config": translator.config.flat(), "tokens": translator.codec.target.tokens}
    job |= {"threads": threads, "updates": [list(map(pairs, u)) for u in steps.epoch[:count]]}
    (folder / "job.json").write_text(json.dumps(job))


def limit(steps: Steps, hardware: Hardware) -> float:
    """Tokens a second if a step were only its weights' products, at a large product's speed."""
    square = torch.randn(1024, 1024).to(hardware.dtype)
    fastest = float("inf")
    for _ in range(20):
        started = time.perf_counter()
        square @ square
        fastest = min(fastest, time.perf_counter() - started)
    return 2 * 1024**3 / fastest / (6 * steps.trainer.learner.actor.count_parameters())


def measure(data: Path, threads: int, updates: int, gated: bool = False) -> dict[str, Any]:
    hardware, count = prepare("cpu", threads=threads), WARM_UP + updates
    steps = Steps(data, hardware)
    with tempfile.TemporaryDirectory() as folder:
        write_job(steps, count, threads, Path(folder))
        variants = ["ours", "gated", "collapsed"] if gated else ["ours"]
        field = {variant: ours(data, threads, variant) for variant in variants}
        field["fairseq"] = peer("fairseq_train.py", threads, folder)
        field["frugal"] = peer("fairseq_train.py", threads, folder, frugal=True)
    for index in track(range(count), "Updates"):
        for contestant in field.values():
            contestant.turn(index)
    seconds = {n: sum(each["seconds"] for each in c.replies[WARM_UP:]) for n, c in field.items()}
    validating = {name: field[name].turn("validate")["seconds"] for name in variants}
    for contestant in field.values():
        contestant.close()

    # fairseq's better figure counts, in speed and in memory.
    seconds["fairseq"] = min(seconds["fairseq"], seconds["frugal"])
    peaks = {name: contestant.replies[-1]["peak_mb"] for name, contestant in field.items()}
    tokens = steps.tokens(steps.epoch[WARM_UP:count])
    epochs = {n: seconds[n] * steps.tokens(steps.epoch) / tokens + validating[n] for n in variants}
    return {
        "ratio": seconds["fairseq"] / seconds["ours"],
        "native_bf16": native_bf16(hardware.device),
        "tokens_per_second": tokens / seconds["ours"],
        "fairseq_tokens_per_second": tokens / seconds["fairseq"],
        "share_of_limit": tokens / seconds["ours"] / limit(steps, hardware),
        "peak_mb": peaks["ours"],
        "fairseq_peak_mb": min(peaks["fairseq"], peaks["frugal"]),
        **{f"{name}_slowdown": epochs[name] / epochs["ours"] - 1 for name in variants[1:]},
        "device": hardware.name,
        "threads": threads,
    }


if __name__ == "__main__":
    parser = new_parser(__doc__)
    parser.add_argument("--updates", type=int, default=12)
    parser.add_argument("--gated", action="store_true", help="Also time the gated fusion.")
    given = parser.parse_args()
    show(measure(data_root(given.data), given.threads, given.updates, given.gated), given.json)
