"""Scores finished trials in further metrics, such as chrF, while the other trials still run.

A trial records only BLEU and NLL. The counts of any other metric are computed from its translations
and stored in the results folder. If that were left to the report, the user would wait for all of it
after the last trial.

*Counts* are the numbers for each sentence from which a score is summed. A *cell* is one system with
one seed, and has one trial. The *driver* is the process that the user started.
"""

import threading
from collections.abc import Iterable
from contextlib import suppress

from grid.analysis.experiment import Experiment
from grid.design import Cell
from mmt.store.records import Status
from mmt.store.sentence_counts import SentenceCounts


class ScoringAhead:
    """Keeps track of the cells that are not scored yet. A thread of the driver polls it."""

    def __init__(self, experiment: Experiment, cells: Iterable[Cell]) -> None:
        self._experiment = experiment
        self._waiting = [cell for cell in cells if cell.id]
        # A metric that is slow to start, such as COMET, is left to the report, which starts it once
        # for all trials. Its model might also take memory from the trials on this machine's GPU.
        self._measures = [
            measure
            for measure in experiment.measures.values()
            if measure.code and not measure.code.kind.is_slow_to_start
        ]

    def score_finished(self, stop: threading.Event) -> None:
        """Score each trial that has finished since the last call, until `stop` is set."""
        for cell in list(self._waiting):
            if stop.is_set():
                return
            # The report scores whatever fails here once more, and then tells the user of the fault.
            with suppress(Exception):
                if cell.status() == Status.DONE:
                    self._waiting.remove(cell)
                    self._score(cell)

    def _score(self, cell: Cell) -> None:
        """Compute a finished trial's counts, which leaves them in the cache for the report."""
        assert cell.id is not None
        # The experiment's own `counts` remembers what it reads, and belongs to the main thread.
        counts = SentenceCounts(self._experiment.store, self._experiment.texts)
        counts.score_ahead([cell.id], self._measures, quiet=True)
