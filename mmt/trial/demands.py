"""The time and the share of a GPU that a trial, which is one run of one system, takes.

The grid, which runs many trials, asks each for its `Demands`. It uses them to start costly trials
first, to put several on one GPU (a *card*), and for `--estimate`. Training has one or more
*stages*, and trials that begin alike train their first stage only once.
"""

from mmt.backbones import backbone_of
from mmt.config import Config
from mmt.fusions import fusion_of
from mmt.objectives import objective_of
from mmt.speed.hardware import Hardware
from mmt.store.folders import Store
from mmt.trial.card_memory import need_of
from mmt.trial.data_folder import DataFolder
from mmt.trial.timing import Timing, time_trial

# Rough figures, which only put trials in order and share out the time that is left.
UPDATES_PER_EPOCH = 100
EPOCHS_WITHOUT_A_LIMIT = 100


class Demands:
    """The demands of a system that we cannot look into: a fixed share, and an unknown time."""

    def __init__(self, card_share: float = 1) -> None:
        self._card_share = card_share

    def card_share(self, card_bytes: float) -> float:
        """Return the share that it needs of a GPU with this much memory. 0 if it uses none."""
        return self._card_share

    def cost(self, sharers: int = 1) -> float:
        """Guess the trial's time, relative to that of other trials.

        `sharers` is the number of trials that share its first stage, and so split that cost.
        """
        return 1

    def time(self, store: Store, hardware: Hardware) -> Timing | None:
        """Time a little of the trial's work, for `--estimate`. None if that cannot be done."""
        return None


class ModelDemands(Demands):
    """The demands of training one of our own models."""

    def __init__(self, config: Config, data: DataFolder) -> None:
        super().__init__()
        self._config = config
        self._data = data

    def card_share(self, card_bytes: float) -> float:
        """Estimate the share from the model, the size of its batches and its features."""
        return need_of(self._config, self._data).share(card_bytes)

    def cost(self, sharers: int = 1) -> float:
        """Guess the number of updates, and multiply it by the relative cost of one."""
        config = self._config
        objective = objective_of(config)
        updates = UPDATES_PER_EPOCH * objective.cost()
        if objective.after_mle:
            updates += self._likelihood_updates() / sharers
        backbone_cost = backbone_of(config).kind.cost(config.backbone)
        cost_of_an_update = backbone_cost * fusion_of(config).kind.relative_cost
        return updates * cost_of_an_update

    def _likelihood_updates(self) -> int:
        """Guess how many updates the first stage, likelihood training, will make."""
        training = self._config.training
        limits = []
        if training.max_updates:
            limits.append(training.max_updates)
        if training.max_epochs:
            limits.append(training.max_epochs * UPDATES_PER_EPOCH)
        return min(limits, default=EPOCHS_WITHOUT_A_LIMIT * UPDATES_PER_EPOCH)

    def time(self, store: Store, hardware: Hardware) -> Timing | None:
        return time_trial(self._config, self._data, store.retrievers, hardware)
