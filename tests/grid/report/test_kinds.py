"""The page of each kind of experiment says what happened in it, and nothing that did not."""

import html
import re
from functools import cache

import pytest

from grid.report.page import Report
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
        [*all_but(OF_A_FIXED_SYSTEM), "Mean ±"],
    ),
    "part_finished": (["4 of 8 trials", "No answer yet", *OF_GAPS], all_but(OF_GAPS)),
}


@pytest.fixture(scope="module")
def text_of(experiments):  # noqa: F811
    """From a kind to all that a reader of its page can see, folded parts included."""

    @cache
    def read(kind):
        with cheaply():
            page = Report(experiments(kind)).files()["report.html"].decode()
        # The controls of the list of changes are hidden where they do not apply.
        unseen = r'<(script|style)\b.*?</\1>|<div class="controls">.*?</div>'
        page = re.sub(unseen, " ", page, flags=re.DOTALL)
        return " ".join(html.unescape(re.sub("<[^>]*>", " ", page)).split())

    return read


@pytest.mark.parametrize("kind", KINDS)
def test_a_page_says_nothing_false_of_its_kind(text_of, kind):
    text = text_of(kind)
    true, false = PAGES[kind]
    assert [words for words in true if words not in text] == []
    said = [re.search(rf".{{0,60}}(?<!\w){re.escape(words)}.{{0,60}}", text) for words in false]
    assert [match[0] for match in said if match] == []
    assert not re.search(r"[Rr]eal (image|feature)|\bNone\b|\bnan\b", text)
    assert "English to German" in text.partition("Verdicts")[0]
