"""A running trial's history and progress, written to its folder and said on the console."""

import time

from mmt.objectives.base import Row
from mmt.store.folders import TrialFolder
from mmt.support.console import QUIET_SECONDS, duration, say

PROGRESS_SECONDS = 2
SPOKEN = ("valid_nll", "valid_bleu", "valid_reward", "gate_mean", "recall_at_5")


class ProgressLog:
    def __init__(self, folder: TrialFolder, stages: int = 1) -> None:
        self.folder, self.stages = folder, stages
        self.histories: list[list[Row]] = []  # of each stage so far
        self._written = self._spoken = self._stage_started = time.monotonic()
        self._first_update: int | None = None

    def begin_stage(self) -> None:
        self.histories.append([])
        self._first_update = None

    def history(self) -> list[Row]:
        """Epochs and updates count on through the stages. A later stage's start is no epoch."""
        rows: list[Row] = []
        for history in self.histories:
            epochs, updates = (rows[-1]["epoch"], rows[-1]["update"]) if rows else (0, 0)
            rows += [
                row | {"epoch": epochs + row["epoch"], "update": updates + row["update"]}
                for row in history[bool(rows) :]
            ]
        return rows

    def epoch_done(self, history: list[Row]) -> None:
        if len(history) == len(self.histories[-1]):
            return
        self.histories[-1], row = list(history), history[-1]
        self.folder.write_history(self.history())
        figures = "".join(f", {key} {row[key]:.4g}" for key in SPOKEN if row.get(key) is not None)
        say(f"{row['stage']} epoch {row['epoch']}, update {row['update']:,}{figures}")
        self._spoken = time.monotonic()

    def share_done(self, share: float) -> None:
        """Note how far the trial is, now and then."""
        if time.monotonic() - self._written >= PROGRESS_SECONDS:
            self._written = time.monotonic()
            self.folder.write("progress", {"share": share})

    def update_done(self, update: int, expected: int | None) -> None:
        now = time.monotonic()
        if self._first_update is None:
            self._first_update, self._stage_started = update, now
        if update == self._first_update:
            return
        done = len(self.histories) - 1 + (update / expected if expected else 0)
        self.share_done(done / self.stages)
        if now - self._spoken > QUIET_SECONDS:
            self._spoken, message = now, f"  update {update:,}"
            if expected:
                pace = (now - self._stage_started) / (update - self._first_update)
                message += f" of {expected:,}, at most {duration(pace * (expected - update))} left"
            say(message)
