"""The page of each kind of experiment says what happened in it, and nothing that did not."""

import html
import re
from pathlib import Path

import pytest

from grid.report.page import Report
from tests.auditing.test_retrained_controls import SEEING, audited, outputs  # noqa: F401
from tests.experiments import KINDS, experiments, painted  # noqa: F401
from tests.planted import cheaply

OF_OUR_TRAINING = ["Trained", "for training", "training text", "validation", "Precision", "epoch"]
OF_SEEDS = ["seed", "Mean ±", "runs a side"]
OF_A2C = ["A2C", "Rewards"]
OF_TUNING = ["Tuning", "did best on validation", "was chosen from"]
OF_A_MASK = ["are hidden", "were hidden"]
OF_A_FIXED_SYSTEM = ["tested as it comes", "given only the sentence"]
OF_GAPS = ["What is missing", "no result yet", "not started"]
USUAL = [*OF_A2C, *OF_TUNING, *OF_A_MASK, *OF_A_FIXED_SYSTEM, *OF_GAPS]


def all_but(*true_of_it):
    return [words for words in USUAL if not any(words in kind for kind in true_of_it)]


# What each kind's page must say, and what it must not.
PAGES = {
    "trained": (["8 of 8 trials", "generated", "median of the seeds", "2 seeds"], USUAL),
    "pretrained": (["as it was released"], [*USUAL, "Mean ±", "of the seeds", "whole words"]),
    "a2c": (OF_A2C, [*all_but(OF_A2C), "Mean ±", "of the seeds", "gate"]),
    "tuned": (OF_TUNING, all_but(OF_TUNING)),
    "masked": (["first 2 words", "mask=keep:2"], [*all_but(OF_A_MASK), "--set mask", "Mean ±"]),
    "audit": (
        ["Better with the right image", *OF_A_FIXED_SYSTEM],
        [*all_but(OF_A_FIXED_SYSTEM), *OF_OUR_TRAINING, *OF_SEEDS, "NLL", "gate", "than text-only"],
    ),
    "outside": (["seeds"], [*USUAL, "gate", "Transformer", "after each pass"]),
    "mixture": (
        ["For seeing.py, the heading pooled", "as it was released", "an LSTM"],
        [*all_but(OF_A_FIXED_SYSTEM), "Mean ±", "seeds of seeing.py"],
    ),
    "part_finished": (["4 of 8 trials", "No answer yet", *OF_GAPS], all_but(OF_GAPS)),
}


def seen_in(page):
    """Return all that a reader of a page can see, folded parts included."""
    # The controls of the list of changes are hidden where they do not apply.
    unseen = r'<(script|style)\b.*?</\1>|<div class="controls">.*?</div>'
    page = re.sub(unseen, " ", page, flags=re.DOTALL)
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", page)).split())


def quotations_of(phrases, text):
    """Return each of these phrases that the text has, with the words around it."""
    found = [re.search(rf".{{0,60}}(?<!\w){re.escape(words)}.{{0,60}}", text) for words in phrases]
    return [match[0] for match in found if match]


@pytest.mark.parametrize("kind", KINDS)
def test_a_page_says_nothing_false_of_its_kind(experiments, kind):  # noqa: F811
    with cheaply():
        text = seen_in(Report(experiments(kind)).files()["report.html"].decode())
    true, false = PAGES[kind]
    assert [words for words in true if words not in text] == []
    assert quotations_of([*false, "real image", "Real image", "None", "nan "], text) == []
    assert "English to German" in text.partition("Verdicts")[0]


def test_a_page_does_not_promise_the_intervals_that_it_lacks(experiments):  # noqa: F811
    for kind, lacks_some in [("trained", True), ("audit", False)]:
        with cheaply():
            text = seen_in(Report(experiments(kind)).files()["report.html"].decode())
        for words in ("to tell)", "No interval is reported", "A hollow dot"):
            assert (words in text) == lacks_some, (kind, words)


def test_a_page_of_output_files_speaks_of_runs_and_asks_only_for_what_it_lacks(outputs, mmt):  # noqa: F811
    rates = {role: SEEING[role] for role in ("right", "wrong", "text-only")}
    with cheaply():
        text = seen_in(Path(audited(mmt, *outputs(rates))["report"]).read_text())
    assert "with 5 runs" in text and "by adding --noise and --shuffled" in text
    false = ["5 seeds", "over seeds", "between seeds", "system seeds", "Its seed"]
    false += ["compare it with a text-only", "--set", "NLL", *OF_OUR_TRAINING]
    assert quotations_of(false, text) == []
