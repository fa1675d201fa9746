"""The cost of a joint A2C epoch over an MLE epoch, for Qian et al.'s LSTM, a batch each in turn."""

import sys
from pathlib import Path
from typing import Any

sys.path[0] = str(Path(__file__).resolve().parent.parent)

from benchmarks.contest import new_parser, show
from benchmarks.ours import Steps
from mmt.data.readers.download import data_root
from mmt.speed.hardware import prepare
from mmt.support.console import track
from mmt.translation.translator import Translator


def measure(data: Path, model: Path, threads: int, batches: int) -> dict[str, Any]:
    """A trained model is needed, since an untrained one samples to the limit on length."""
    hardware = prepare("cpu", threads=threads)
    trained = Translator.load(model, hardware.device)
    field = {}
    for objective in ("mle", "a2c"):
        field[objective] = Steps(data, hardware, **trained.config.flat() | {"objective": objective})
        field[objective].trainer.learner.actor.load_state_dict(trained.model.state_dict())
    updates, seconds = field["mle"].epoch[: 1 + batches], dict.fromkeys(field, 0.0)
    for index, update in enumerate(track(updates, "Batches")):
        for objective, steps in field.items():
            seconds[objective] += steps.seconds([update]) * (index > 0)
    epochs = len(field["mle"].epoch) / len(updates[1:])
    figures = {f"{name}_epoch_seconds": total * epochs for name, total in seconds.items()}
    return {"ratio": seconds["a2c"] / seconds["mle"], **figures}


if __name__ == "__main__":
    parser = new_parser(__doc__)
    parser.add_argument("--model", type=Path, required=True, help="An LSTM trained on --data.")
    parser.add_argument("--batches", type=int, default=40)
    given = parser.parse_args()
    show(measure(data_root(given.data), given.model, given.threads, given.batches), given.json)
