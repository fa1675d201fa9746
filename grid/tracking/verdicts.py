"""A space's verdicts, from `verdicts.json`, as its experiment's description and its runs' tags."""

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
    start = []
    if len(verdicts) > 1:
        gains = [Gain(verdict["gain"]) for verdict in verdicts]
        start = [f"Does the image help? {overall(gains)}"]
    sentences = [f"{space.display(each['system'])}: {each['sentence']}." for each in verdicts]
    answers = _regularization_answers(verdicts, space)
    in_full = list(map(notes.text, start + sentences + answers))
    if len("\n\n".join(in_full)) <= ROOM:
        return in_full

    start.append("Each model's runs have its whole verdict, in the tag verdict.sentence.")
    short = [_in_short(verdict, space) for verdict in verdicts]
    return list(map(notes.text, start + short + answers))


def _in_short(verdict: StoredVerdict, space: Space) -> str:
    answer = SHORT[Gain(verdict["gain"])]
    line = f"{space.display(verdict['system'])}: {answer} ({verdict['dependence']})."
    if verdict.get("left_out"):
        line += f" Left out: {listed(verdict['left_out'])}."
    return line


def _regularization_answers(verdicts: list[StoredVerdict], space: Space) -> list[str]:
    answers = [
        f"{space.display(verdict['system'])}: {verdict['regularization']}."
        for verdict in verdicts
        if space.answer_regularization and verdict.get("regularization")
    ]
    return [QUESTION, *answers] if answers else []


def tags_by_trial(verdicts: list[StoredVerdict], space: Space) -> dict[str, dict[str, str]]:
    """Return the `TAGS` of each trial that a verdict is about."""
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
