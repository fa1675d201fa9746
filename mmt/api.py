"""The Python interface: train a trial, load a model and translate, and read stored results.

A *trial* is one run of one model with one seed, and its *keys* are its settings, which `mmt keys`
lists. Only training and loading import torch, so reading results starts at once.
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
    """Load a trained model, to translate with it.

    `model` is a model's folder, or a trial's. A model with code of its own, such as a user's way of
    fusing the image with the text, is refused unless `trust_code` is given.
    """
    from mmt.translation.trained_model import TrainedModel

    return TrainedModel.load(Path(model), device, trust_code, precision)


def train(
    data: Place,
    out: Place = "results",
    device: str = "auto",
    if_changed: "IfChanged" = "stop",
    **keys: Any,
) -> dict[str, Any]:
    """Run or resume one trial with these keys, and return what `mmt train` prints.

    `data` names the corpus, and `out` is the folder of results. `if_changed` says what to do with a
    stored result whose files have changed since it was made: "stop", "reuse" or "rerun".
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
    hardware = choose(device)
    trial = trial_to_train(keys, lambda: located(data))
    store = Store(Path(out))
    # The caller's random state and torch settings are given back afterwards.
    with borrowing(hardware.device), torch.enable_grad():
        return run_trial(
            trial.config, trial.data, store, hardware, rehearse=True, if_changed=if_changed
        )
