"""What each hand-written fast path saves: the CPU time without it, over that with it."""

import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from statistics import median
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

sys.path[0] = str(Path(__file__).resolve().parent.parent)

from benchmarks.contest import new_parser, show
from benchmarks.ours import Steps
from benchmarks.trial import QUICK
from mmt import api
from mmt.data.readers.download import data_root
from mmt.speed.hardware import PRECISIONS, prepare
from mmt.support.console import track
from mmt.trial.data_folder import DataFolder

SwitchOff = Callable[[], AbstractContextManager[Any]]


def without_kernel(module: str) -> SwitchOff:
    never = SimpleNamespace(serve=lambda _: False, can_multiply=lambda _: False)
    return partial(patch, f"mmt.speed.{module}.kernels", never)


def replaced(name: str, plain: Callable[..., Any]) -> SwitchOff:
    return partial(patch, name, plain)


SWITCHES: dict[str, SwitchOff] = {
    "nothing": nullcontext,  # shows the noise of the measurement
    "products": replaced("mmt.speed.kernels.can_multiply", lambda _: False),
    "loss": without_kernel("output_loss"),
    "attention": without_kernel("attention"),
    "normalisation": without_kernel("add_and_norm"),
    "AdamW": without_kernel("optimizer"),
    "gradients in place": replaced("mmt.speed.optimizer.adding_into", nullcontext),
    "pieces": replaced("mmt.objectives.mle.pieces", lambda _, rows: [rows]),
    "one gradient for all steps": replaced(
        "mmt.backbones.lstm.repeating", lambda *_: nullcontext()
    ),
    "earlier steps": without_kernel("kv_cache"),
    "best words": without_kernel("next_words"),
}
OF_TINY = ["nothing", "products", "loss", "attention", "normalisation", "pieces"]
OF_TINY += ["AdamW", "gradients in place"]
OF_LSTM = ["nothing", "AdamW", "gradients in place", "one gradient for all steps"]
OF_SEARCH = ["nothing", "earlier steps", "best words"]


def slowdowns(work: Callable[[int], object], names: list[str], rounds: int) -> dict[str, float]:
    """Each round does one piece of work with each path off, and between those with all on."""

    def seconds(number: int, name: str) -> float:
        with SWITCHES[name]():
            started = time.process_time()
            work(number)
            return time.process_time() - started

    def ratios(number: int) -> Iterator[float]:
        before = seconds(number, "nothing")
        for name in names:
            without, after = seconds(number, name), seconds(number, "nothing")
            yield 2 * without / (before + after)
            before = after

    found = [list(ratios(number)) for number in track(range(rounds), "Rounds")]
    return dict(zip(names, map(median, zip(*found, strict=True)), strict=True))


def update(steps: Steps, number: int) -> None:
    steps.seconds([steps.epoch[number % len(steps.epoch)]])


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--model", type=Path, help="A text-only model. Default: train a quick one.")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--precision", choices=["auto", *PRECISIONS], default="auto")
    given = parser.parse_args()
    data, hardware = data_root(given.data), prepare("cpu", given.precision, given.threads)
    with tempfile.TemporaryDirectory() as out:
        model = api.load(given.model or api.train(data, out, **QUICK)["model"], "cpu")
    source = DataFolder(data).splits("en-de")["val"].source[:100]
    tiny = Steps(data, hardware, batches_per_update=1)
    works = {
        "Tiny": (partial(update, tiny), OF_TINY),
        "LSTM": (partial(update, Steps(data, hardware, backbone="lstm")), OF_LSTM),
        "search": (lambda _: list(model.translate(source)), OF_SEARCH),
    }
    for title, (work, names) in works.items():
        found = slowdowns(work, names, given.rounds)
        show({f"{title} without {name}": ratio for name, ratio in found.items()}, given.json)


if __name__ == "__main__":
    main()
