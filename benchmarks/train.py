"""Training on the CPU beside real fairseq: the same batches, in turn."""

import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

sys.path[0] = str(Path(__file__).resolve().parent.parent)

import torch

from benchmarks.contest import Contestant, contending, new_parser, on_the_same_cores, peer, show
from benchmarks.ours import Steps
from benchmarks.peers.serving import serve
from mmt.data.readers.download import data_root
from mmt.data.vocabulary import PAD
from mmt.speed.hardware import PRECISIONS, Hardware, native_bf16, prepare
from mmt.support.console import track

WARM_UP = 2
COLLAPSED_LOGIT = -95.0  # its sigmoid is subnormal in float32


def contend(data: str, threads: str, variant: str, backbone: str, precision: str) -> None:
    gated = {"fusion": "gated", "features": "noise"} if variant in ("gated", "collapsed") else {}
    steps = Steps(Path(data), prepare("cpu", precision, int(threads)), backbone=backbone, **gated)
    if variant == "collapsed":
        steps.trainer.learner.actor.fusion.gate.linear.bias.data.fill_(COLLAPSED_LOGIT)

    def turn(work: Any) -> None:
        if work == "validate":
            steps.trainer.validate(steps.stage)
        else:
            steps.seconds([steps.epoch[work]])

    serve(turn)


def ours(data: Path, threads: int, variant: str, backbone: str, precision: str) -> Contestant:
    command = contending("benchmarks.train")
    return Contestant([*command, data.resolve(), threads, variant, backbone, precision], threads)


def write_job(steps: Steps, count: int, threads: int, folder: Path) -> None:
    def pairs(rows: Any) -> list[Any]:
        batch = steps.examples.batch(rows)
        sides = ([row[row != PAD].tolist() for row in side] for side in batch[:2])
        return list(zip(*sides, strict=True))

    translator = steps.trainer.translator
    job = {"config": translator.config.flat(), "tokens": translator.codec.target.tokens}
    job["source_tokens"] = translator.codec.source.tokens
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
    named = steps.trainer.learner.actor.named_parameters()  # an untied embedding multiplies nothing
    multiplied = sum(parameter.numel() for name, parameter in named if "_embedding" not in name)
    return 2 * 1024**3 / fastest / (6 * multiplied)


def measure(
    data: Path,
    threads: int,
    updates: int,
    gated: bool = False,
    backbone: str = "transformer",
    precision: str = "auto",
) -> dict[str, Any]:
    hardware, count = prepare("cpu", precision, threads), WARM_UP + updates
    steps = Steps(data, hardware, backbone=backbone)
    with tempfile.TemporaryDirectory() as folder, on_the_same_cores(threads):
        write_job(steps, count, threads, Path(folder))
        variants = ["ours", "gated", "collapsed"] if gated else ["ours"]
        field = {variant: ours(data, threads, variant, backbone, precision) for variant in variants}
        field["fairseq"] = peer("fairseq_train.py", threads, folder)
        field["frugal"] = peer("fairseq_train.py", threads, folder, frugal=True)
    for index in track(range(count), "Updates"):
        order, first = list(field.values()), index % len(field)  # a place in the round costs 3%
        for contestant in order[first:] + order[:first]:
            contestant.turn(index)
    seconds = {n: sum(reply["seconds"] for reply in c.replies[WARM_UP:]) for n, c in field.items()}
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
    parser.add_argument("--backbone", choices=["transformer", "lstm"], default="transformer")
    parser.add_argument("--precision", choices=["auto", *PRECISIONS], default="auto")
    given = parser.parse_args()
    settings = given.threads, given.updates, given.gated, given.backbone, given.precision
    show(measure(data_root(given.data), *settings), given.json)
