"""The Python interface: train a trial, load a model and translate, and read stored results.

Only training and loading import torch, so reading results starts at once.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from mmt.store.queries import Place, history, prune, results, show, trials, verdicts

if TYPE_CHECKING:
    from mmt.translation.trained_model import TrainedModel

__all__ = ["history", "load", "prune", "results", "show", "train", "trials", "verdicts"]


def load(
    model: Place, device: str = "auto", trust_code: bool = False, precision: str = "float32"
) -> "TrainedModel":
    """`model` is a model's folder or a trial's. Code of its own runs only if trusted."""
    from mmt.translation.trained_model import TrainedModel

    return TrainedModel.load(Path(model), device, trust_code, precision)


def train(data: Place, out: Place = "results", device: str = "auto", **keys: Any) -> dict[str, Any]:
    """Run or resume one trial. Returns what `mmt train` prints."""
    import torch

    from mmt.data.readers.download import located
    from mmt.speed.hardware import borrowing, choose
    from mmt.store.folders import Store
    from mmt.trial.kinds import trial_to_train
    from mmt.trial.run import run_trial

    hardware, trial = choose(device), trial_to_train(keys, lambda: located(data))
    with borrowing(hardware.device), torch.enable_grad():
        return run_trial(trial.config, trial.data, Store(Path(out)), hardware, rehearse=True)
