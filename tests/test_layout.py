"""What the import contract cannot see: who knows of which component."""

import re

from mmt.fusions import FUSIONS
from tests.toys import ROOT


def files_that_mention(pattern, *allowed):
    paths = [path for package in ("mmt", "grid") for path in (ROOT / package).rglob("*.py")]
    lists_of_keys = ("migrations.py", "spelling.py")
    # A report needs no torch, so the words for each component live with the report's methods.
    allowed = (*allowed, "methods")
    outside = [p for p in paths if p.parent.name not in allowed and p.name not in lists_of_keys]
    return [path.name for path in outside if re.search(pattern, path.read_text())]


def test_only_objectives_know_of_a_critic():
    assert "a2c.py" in files_that_mention("[Cc]ritic")
    assert not files_that_mention(r"[Cc]ritic", "objectives")


def test_only_fusions_and_retrieval_know_one_fusion_from_another():
    names = [f'"{name}"' for name in FUSIONS if name != "none"]
    classes = [rf"\b{kind.__name__}\b" for kind in FUSIONS.values()]
    pattern = "|".join([*names, *classes, "Retrieving", "DenseOptions"])
    assert "rmmt.py" in files_that_mention(pattern)
    assert not files_that_mention(pattern, "fusions", "retrieval")


def test_only_the_place_that_chooses_asks_what_kind_a_trial_is():
    question = r"isinstance\(.*\b(Audit|Training)?(Config|Trial)\b|is_audit\b"
    assert files_that_mention(question) == ["kinds.py"]
