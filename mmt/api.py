"""The Python interface: train a trial, load a model and translate, and read stored results.

Only training and loading import torch, so reading results starts at once.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from mmt.store.queries import Place, export, history, prune, results, show, trials, verdicts

if TYPE_CHECKING:
    from mmt.support.command_line import IfChanged
    from mmt.translation.trained_model import TrainedModel

__all__ = ["export", "history", "load", "prune", "results", "show", "train", "trials", "verdicts"]


def load(
    model: Place, device: str = "auto", trust_code: bool = False, precision: str = "float32"
) -> "TrainedModel":
    """`model` is a model's folder or a trial's. Code of its own runs only if trusted."""
    from mmt.translation.trained_model import TrainedModel

    return TrainedModel.load(Path(model), device, trust_code, precision)


def train(
    data: Place,
    out: Place = "results",
    device: str = "auto",
    if_changed: "IfChanged" = "stop",
    **keys: Any,
) -> dict[str, Any]:
    """Run or resume one trial. Returns what `mmt train` prints.

    `if_changed` is "stop", "reuse" or "rerun", for a stored result whose files have changed.
    """
    import torch

    from mmt.data.readers.download import located
    from mmt.errors import unknown
    from mmt.speed.hardware import borrowing, choose
    from mmt.store.folders import Store
    from mmt.support.command_line import IfChanged
    from mmt.trial.kinds import trial_to_train
    from mmt.trial.run import run_trial

    if if_changed not in get_args(IfChanged):
        raise unknown("value of if_changed:", str(if_changed), get_args(IfChanged))
    hardware, trial = choose(device), trial_to_train(keys, lambda: located(data))
    with borrowing(hardware.device), torch.enable_grad():
        store = Store(Path(out))
        return run_trial(
            trial.config, trial.data, store, hardware, rehearse=True, if_changed=if_changed
        )
