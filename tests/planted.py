"""Finished trial folders with a chosen effect, made without training."""

from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from unittest import mock

import numpy as np

from grid.analysis.findings import find
from grid.summary import write_report
from grid.sweep import record_with_data
from mmt.scoring.metrics import bleu_of, mean_of
from mmt.store.code import Makers, write_makers
from mmt.store.records import Epoch, Result, SentenceFigures
from mmt.store.source_files import code_behind
from mmt.support.randomness import stream
from mmt.trial.parts import TRAINING_MODULE

SENTENCES, WORDS, EPOCHS = 1000, 12, 40
UPDATES = 250  # of an epoch, so that a run reaches the usual limit
COLLAPSED = -10  # the gain at which no word is right


def _figures(random, gain, nll_gain):
    """A gain of 1 is about 4 BLEU and 0.1 nats. Runs differ by about 0.1 BLEU."""
    totals = np.tile(WORDS - np.arange(4), (SENTENCES, 1))
    shares = random.uniform(0.88, 1.12, (SENTENCES, 1)) * max(0, 0.4 + 0.04 * gain)
    lengths = np.full((SENTENCES, 2), WORDS)
    nll = WORDS * random.normal(2 - 0.1 * nll_gain, 0.1, SENTENCES)
    return np.hstack([shares * totals, totals, lengths]), np.stack([nll, lengths[:, 0]], axis=1)


@contextmanager
def cheaply(sentences=100):
    """For tests that read no chart's PDF and need no narrow interval."""
    with (
        mock.patch(f"{__name__}.SENTENCES", sentences),
        mock.patch("grid.report.drawing._pdf", return_value=b""),
    ):
        yield


@cache
def _todays_code():
    return Makers.of(code_behind([TRAINING_MODULE]))


def diverge(cell):
    write_makers(cell.folder.path, [_todays_code()])
    cell.folder.write("result", {"status": "diverged", "scores": {}, "parameters": 1})


def plant(cell, gain, wrong_cost=0, validation_gain=None, nll_gain=None, **tests):
    """`tests` are further test sets, each with its gain."""
    folder, random = cell.folder, stream(0, cell.folder.id)
    figures, scores = {}, {}
    val = gain if validation_gain is None else validation_gain
    for split, effect in ({"val": val, "test": gain} | tests).items():
        effects = np.array([effect, effect if nll_gain is None else nll_gain])
        bleu, nll = _figures(random, *effects)
        scores[split] = {"bleu": bleu_of(bleu.sum(0)), "nll": mean_of(nll.sum(0))}
        wrong = _figures(random, *(effects - wrong_cost)) if wrong_cost else (bleu, nll)
        wrong = [each[None] for each in wrong if "features" in cell.settings]
        figures[split] = SentenceFigures(bleu, nll, *wrong)
    curves = ({"valid_nll": 2 + 1 / (n + 1), "gate_mean": 0.5**n} for n in range(EPOCHS))
    folder.write_history(
        [Epoch("mle", n, n * UPDATES, each).to_row() for n, each in enumerate(curves)]
    )
    folder.write_figures(figures)
    result = Result(
        id=folder.id,
        config=cell.settings,
        vocabulary=1,
        parameters=1,
        status="done",
        scores=scores,
        stage_starts={},
        seconds=0,
        signatures={"bleu": "planted"},
        without_features=[],
    )
    write_makers(folder.path, [_todays_code()])
    folder.write("result", result)


def plant_changes(cell, right, wrong, split="test"):
    """Translations for a planted trial. Each sentence was given the next one's image."""
    figures = cell.folder.figures()
    rows = np.roll(np.arange(len(right)), -1)[None]
    cell.folder.write_figures(figures | {split: replace(figures[split], wrong_rows=rows)})
    cell.folder.write_hypotheses(split, right)
    cell.folder.write_hypotheses(split, wrong, "wrong-1")


def findings_of(plan):
    return find(plan.results())


def report_on(plan):
    """Returns the folder of its report."""
    write_report(record_with_data(plan))
    return plan.store.space(plan.space.name)


def plant_all(plan, train):
    """Every trial that the plan comes to."""
    while True:
        plan.results()
        if not (pending := [cell for cell in plan.cells if cell.status() == "pending"]):
            return plan
        for cell in pending:
            train(cell)
