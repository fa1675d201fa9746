"""Each trial's pooled scores: those on all the sentences that its verdict is drawn on.

`results.csv` lists them, so that a reader can get from the trials to a verdict's difference.

A *trial* is one run of one system with one seed, and a *cell* is its place in the experiment. A
*verdict* says whether a model gains from its image, from its *matchups*: its comparisons with each
rival system.
"""

from typing import NamedTuple

from grid.analysis.experiment import SeedGroup
from grid.analysis.findings import Findings
from grid.analysis.judged_sets import judged_sets
from grid.analysis.results import Results
from grid.design import System
from mmt.store.sentence_counts import Splits


class PooledScores(NamedTuple):
    """One trial's score in each metric, on several splits taken together."""

    splits: Splits  # that are pooled. A metric with a set of its own is scored on that instead
    by_column: dict[str, float]  # under each metric's name in files, such as `bleu`


def pooled_scores(results: Results, findings: Findings) -> dict[str, PooledScores]:
    """Return the pooled scores of each finished trial, by its id.

    As in a verdict, test sentences that are also in training are left out. A system that has no
    part in a verdict is pooled over the sets that it shares with the systems beside it.
    """
    judged = _splits_of_verdicts(findings)
    pooled = {}
    for group in results.systems:
        splits = judged.get(group.system) or judged_sets(results.peers(group)).splits
        if not splits:
            continue
        for cell in group.done_cells:
            assert cell.id is not None
            pooled[cell.id] = PooledScores(splits, _scores_of_run(group.only([cell]), splits))
    return pooled


def _splits_of_verdicts(findings: Findings) -> dict[System, Splits]:
    """Return the splits on which each model and rival is compared in BLEU.

    A system that has a part in several verdicts gets the splits of the first.
    """
    judged: dict[System, Splits] = {}
    for finding in findings.verdicts:
        for matchup in finding.matchups.values():
            headline = matchup.headline("bleu")
            if headline and matchup.rivals:
                for side in [matchup.a, *matchup.rivals]:
                    judged.setdefault(side.system, headline[0])
    return judged


def _scores_of_run(run: SeedGroup, splits: Splits) -> dict[str, float]:
    """Score a group of one seed in every metric that it has."""
    scores = {}
    for measure in run.experiment.measures.values():
        counts = run.unseen_runs(measure, (measure.own_set,) if measure.own_set else splits)
        if counts:
            scores[measure.column] = float(counts.scores[0])
    return scores
