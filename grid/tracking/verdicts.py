"""Words a space's verdicts for MLflow: as its experiment's description, and as its runs' tags.

The verdicts are taken from the report's `verdicts.json`, so that the two cannot disagree.

A *space* is an experiment's YAML file. A *verdict* is about one model. Its `gain` says whether the
model beats those trained without real images, and its `dependence` whether wrong images make it
worse. `mirror.py` sends the text to MLflow.
"""

from typing import Any

from grid.report.answers import QUESTION, SHORT, overall
from grid.space import Space
from grid.tracking import notes
from mmt.scoring.verdict import Gain
from mmt.support.console import listed

StoredVerdict = dict[str, Any]
TAGS = ("verdict.gain", "verdict.sentence", "verdict.regularization")
ROOM = 3800  # of a description's characters. The rest is for the space's own, and for a user's


def description_lines(verdicts: list[StoredVerdict], space: Space) -> list[str]:
    """Return each verdict's sentence, or only its answer if the sentences would not all fit."""
    if not verdicts:
        return []
    opening = []
    if len(verdicts) > 1:
        gains = [Gain(verdict["gain"]) for verdict in verdicts]
        opening.append(f"Does the image help? {overall(gains)}")
    sentences = [_in_full(verdict, space) for verdict in verdicts]
    answers = _regularization_answers(verdicts, space)
    in_full = [notes.text(line) for line in opening + sentences + answers]
    if len("\n\n".join(in_full)) <= ROOM:
        return in_full

    opening.append("Each model's runs have its whole verdict, in the tag verdict.sentence.")
    short = [_in_short(verdict, space) for verdict in verdicts]
    return [notes.text(line) for line in opening + short + answers]


def _in_full(verdict: StoredVerdict, space: Space) -> str:
    """Return a verdict's whole sentence, after the name of its model."""
    return f"{space.display(verdict['system'])}: {verdict['sentence']}."


def _in_short(verdict: StoredVerdict, space: Space) -> str:
    """Return a verdict's answer without its figures, but with any test sets that it left out."""
    answer = SHORT[Gain(verdict["gain"])]
    line = f"{space.display(verdict['system'])}: {answer} ({verdict['dependence']})."
    if verdict.get("left_out"):
        line += f" Left out: {listed(verdict['left_out'])}."
    return line


def _regularization_answers(verdicts: list[StoredVerdict], space: Space) -> list[str]:
    """Return the question whether regularisation explains the gain, and each model's answer.

    The list is empty unless the space asks that question.
    """
    if not space.answer_regularization:
        return []
    answers = []
    for verdict in verdicts:
        if verdict.get("regularization"):
            answers.append(f"{space.display(verdict['system'])}: {verdict['regularization']}.")
    return [QUESTION, *answers] if answers else []


def tags_by_trial(verdicts: list[StoredVerdict], space: Space) -> dict[str, dict[str, str]]:
    """Return the tags that show a verdict on each run of its model, by the id of the trial."""
    tags = {}
    for verdict in verdicts:
        answer = verdict.get("regularization", "") if space.answer_regularization else ""
        for trial in verdict.get("trials", []):
            tags[trial] = {
                "verdict.gain": verdict["gain"],
                "verdict.sentence": verdict["sentence"][: notes.LONGEST],
                "verdict.regularization": answer,
            }
    return tags
