"""The history and the progress of a running trial, in its folder and on the console.

A *trial* is one training run, which may have several *stages*. The grid, which runs many trials,
reads the history's file and `progress.json` meanwhile, to show each trial's progress and to copy it
into MLflow. The trainer calls `epoch_done` and `update_done`.
"""

import time

from mmt.objectives.base import Row
from mmt.store.folders import TrialFolder
from mmt.support.console import QUIET_SECONDS, duration, say

PROGRESS_SECONDS = 2  # between two writes of `progress.json`
# These figures are printed after each epoch.
SPOKEN = ("valid_nll", "valid_bleu", "valid_reward", "gate_mean", "recall_at_5")


class ProgressLog:
    """Watches the training of a trial's stages, one after another."""

    def __init__(self, folder: TrialFolder, stages: int = 1) -> None:
        self.folder = folder
        self.stages = stages
        self.histories: list[list[Row]] = []  # of each stage so far, with a row for each epoch
        now = time.monotonic()
        self._last_written = now
        self._last_printed = now
        # The first update that this process made in the stage, from which its pace is measured.
        self._first_update: int | None = None
        self._time_of_first_update = now

    def begin_stage(self) -> None:
        """Start an empty history for the next stage, whose pace is measured afresh."""
        self.histories.append([])
        self._first_update = None

    def history(self) -> list[Row]:
        """Join the stages' histories into one, in which epochs and updates go on counting."""
        rows: list[Row] = []
        for history in self.histories:
            earlier_epochs = 0
            earlier_updates = 0
            if rows:
                earlier_epochs = rows[-1]["epoch"]
                earlier_updates = rows[-1]["update"]
                history = history[1:]  # its epoch 0 is the model that the stage before it left
            for row in history:
                epoch = earlier_epochs + row["epoch"]
                update = earlier_updates + row["update"]
                rows.append(row | {"epoch": epoch, "update": update})
        return rows

    def epoch_done(self, history: list[Row]) -> None:
        """Store the current stage's history if it has grown, and say its last epoch's figures."""
        if len(history) == len(self.histories[-1]):
            return
        self.histories[-1] = list(history)
        self.folder.write_history(self.history())

        row = history[-1]
        message = f"{row['stage']} epoch {row['epoch']}, update {row['update']:,}"
        for figure in SPOKEN:
            if row.get(figure) is not None:
                message += f", {figure} {row[figure]:.4g}"
        say(message)
        self._last_printed = time.monotonic()

    def share_done(self, share: float) -> None:
        """Write down the fraction of the trial that is done, unless it was written a moment ago."""
        if time.monotonic() - self._last_written >= PROGRESS_SECONDS:
            self._last_written = time.monotonic()
            self.folder.write("progress", {"share": share})

    def update_done(self, update: int, expected: int | None) -> None:
        """Note that an update is done, out of the `expected` number that the stage may make.

        This writes the trial's progress. If nothing has been printed for a while, as in a long
        epoch, it also prints the update's number and the time that is left.
        """
        now = time.monotonic()
        if self._first_update is None:
            self._first_update = update
            self._time_of_first_update = now
        if update == self._first_update:
            return  # The pace is measured from this update, so there is none yet.
        finished_stages = len(self.histories) - 1
        share_of_this_stage = update / expected if expected else 0
        self.share_done((finished_stages + share_of_this_stage) / self.stages)

        if now - self._last_printed <= QUIET_SECONDS:
            return
        self._last_printed = now
        message = f"  update {update:,}"
        if expected:
            seconds_each = (now - self._time_of_first_update) / (update - self._first_update)
            left = duration(seconds_each * (expected - update))
            message += f" of {expected:,}, at most {left} left"
        say(message)
