"""What a Tiny trial on a GPU asks of the host, measured with no card, on the stand-in.

Each part is timed on a sample, and scaled to a trial of 100 epochs with `gated`.
"""

import json
import os
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

from benchmarks.contest import ROOT, contending
from benchmarks.ours import Steps
from mmt.config import Decoding
from mmt.data.batching import Examples
from mmt.scoring.metrics import METRICS
from mmt.speed.cuda_graphs import CudaGraphed
from mmt.speed.hardware import Hardware
from mmt.training.checkpoints import StageFolder
from mmt.training.trainer import Trainer
from mmt.translation.gates import GateProbe
from mmt.trial.data_folder import DataFolder
from mmt.vision.banks import noise
from mmt.vision.stored import from_npy
from tests.pretend_card import CPU, CUDA, bytes_of, pretend_card

GATED = {"fusion": "gated", "features": "noise", "patience": None}
EPOCHS, EPOCH_SECONDS = 100, 0.35  # the pace that the target for an H100 implies
REGIONS, IMAGES, BATCH = (49, 2048), 2808, 234  # just over a gigabyte, in batches as Multi30k's
TOKENS = 40  # of the longest translation


def host_seconds(card: Any, work: Callable[[], object]) -> float:
    started, on_card = time.thread_time(), card.seconds if card else 0
    work()
    return time.thread_time() - started - (card.seconds - on_card if card else 0)


def counted(card: Any, name: str, work: Callable[[], object], times: int = 1) -> dict[str, float]:
    card.kernels.clear()
    card.waits.clear()
    work()
    counts = {"operations": card.kernels.total(), "waits": card.waits.total()}
    return {f"{what} {name}": count / times for what, count in counts.items()}


def launches(data: Path) -> dict[str, float]:
    with (
        pretend_card() as card,
        patch.object(CudaGraphed, "_run", lambda r, given: r._step(*given)),
    ):
        steps, rows = Steps(data, Hardware(CUDA, "bf16")), np.arange(2)
        actor, batch = steps.trainer.learner.actor, steps.examples.batch(rows)
        with steps.optimizers["actor"].working_precision():
            steps.learn([rows])
            figures = counted(card, "a batch", partial(steps.learn, [rows]))
            sample = partial(actor.eval().sample, batch, TOKENS)
            return figures | counted(card, "a sampled token", sample, TOKENS)


def graph_bytes(steps: Steps, regions: torch.dtype) -> float:
    """The inputs that an epoch's graphs keep. Their working memory is the allocator's matter."""
    batches = [steps.examples.batch(rows, 4) for update in steps.epoch for rows in update]
    with pretend_card():
        replayed = CudaGraphed(lambda source, *_: source.sum())
        for source, target, _ in {(b[0].shape, b[1].shape): b for b in batches}.values():
            image = torch.empty(len(source), *REGIONS, dtype=regions, device=CUDA)
            replayed([(source.to(CUDA), target.to(CUDA), image)])
        return bytes_of(
            slot for recording in replayed._recordings.values() for slot in recording[1]
        )


def regions(scratch: Path) -> tuple[dict[str, float], torch.dtype]:
    """Milliseconds a batch, where the regions fit the card and where they do not."""
    path, figures = scratch / "regions.npy", {}
    stored = np.lib.format.open_memmap(path, "w+", np.float16, (IMAGES, 2048, 7, 7))
    stored[:] = np.random.default_rng(0).random((2048, 7, 7))
    banks = {"real": from_npy(path).bank(), "noise": noise([*map(str, range(IMAGES))], REGIONS, 1)}
    batches = np.split(np.random.default_rng(0).permutation(IMAGES), IMAGES // BATCH)
    for name, bank in banks.items():
        for place, share in {"on the card": "1", "prefetched": "0.01"}.items():
            with (
                pretend_card(time.thread_time) as card,
                patch.dict(os.environ, MMT_CARD_SHARE=share),
            ):
                started = time.perf_counter()
                examples = Examples([[5]] * IMAGES, None, {"image": bank}, CUDA)
                once = (time.perf_counter() - started) * 29_000 / IMAGES
                examples.expect(batches)
                seconds = [host_seconds(card, partial(examples.batch, rows)) for rows in batches]
                dtype = examples.batch(batches[0]).inputs["image"].dtype
            figures[f"ms a batch of {name} regions, {place}"] = 1000 * float(np.mean(seconds))
            figures[f"seconds to prepare {name} regions, {place}"] = once
    return figures, dtype


def checkpoints(steps: Steps, scratch: Path) -> float:
    """The real loop of epochs, in which each epoch only sleeps. Waiting for a write counts."""
    slept = []

    def epoch(
        trainer: Trainer, stage: Any, learn: Any, optimizers: Any, history: Any, _: Any
    ) -> Any:
        started = time.perf_counter()
        time.sleep(EPOCH_SECONDS)
        slept.append(time.perf_counter() - started)
        return history[-1] | {"epoch": len(history)}

    steps.stage.epochs, watcher = EPOCHS, SimpleNamespace(epoch_done=len, update_done=None)
    with patch.multiple(
        Trainer, _epoch=epoch, validate=lambda *_: {"valid_loss": 1.0, "valid_nll": 1.0}
    ):
        started = time.perf_counter()
        steps.trainer._train(steps.stage, StageFolder(scratch / "stage"), watcher)
    return time.perf_counter() - started - sum(slept)


def evaluation(data: Path) -> dict[str, float]:
    spent: Counter[str] = Counter()

    def timed(method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            results: list[Any] = []
            spent["gates"] += host_seconds(card, lambda: results.append(method(*arguments)))
            return results[0]

        return call

    probe = {name: timed(getattr(GateProbe, name)) for name in ("record", "keep", "statistics")}
    with pretend_card(time.thread_time) as card:
        steps = Steps(data, Hardware(CUDA), **GATED)
        trainer, limited = steps.trainer, Decoding(output_ratio=0, output_margin=TOKENS)
        with patch.multiple(GateProbe, **probe):
            validating = host_seconds(card, partial(trainer.validate, steps.stage))
        batch, model = trainer.validation.batch(np.arange(4)), trainer.learner.actor
        searching = host_seconds(card, partial(model.translate, batch, limited))
    return {
        "gate statistics": EPOCHS * spent["gates"],
        "the rest of validation": EPOCHS * (validating - spent["gates"]),
        "search, the audit's too": (len(DataFolder(data).splits("en-de")) + 3) * searching,
    }


def contend(data: str) -> None:
    torch.set_num_threads(1)
    figures, started = launches(Path(data)), time.perf_counter()
    steps = Steps(Path(data), Hardware(CPU), **GATED)
    parts = {"start-up, without imports": time.perf_counter() - started}
    examples, random = steps.examples, np.random.default_rng(0)
    planning = partial(steps.stage.plan, examples, steps.trainer.rows, random)
    parts["epoch plans"] = EPOCHS * host_seconds(None, planning)
    held_out = [s.target for n, s in DataFolder(Path(data)).splits("en-de").items() if n != "train"]
    parts["scoring"] = sum(
        host_seconds(None, partial(METRICS[name], text, text, "de"))
        for text in filter(None, held_out)
        for name in ("bleu", "chrf")
    )
    with tempfile.TemporaryDirectory() as scratch:
        parts["checkpoints"] = checkpoints(steps, Path(scratch))
        batches, dtype = regions(Path(scratch))
    figures["MB of inputs that graphs hold"] = graph_bytes(steps, dtype) / 1e6
    parts |= evaluation(Path(data))
    print(json.dumps(figures | batches | {f"seconds on {k}": v for k, v in parts.items()}))


def host_figures(data: Path) -> dict[str, Any]:
    command = [*contending("benchmarks.host"), str(data.resolve())]
    return json.loads(subprocess.check_output(command, cwd=ROOT))
