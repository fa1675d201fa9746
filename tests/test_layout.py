"""What the import contract cannot see: who knows of which component."""

import ast
import re

from mmt.fusions import FUSIONS
from tests.toys import ROOT


def code_of(path):
    """Return a file without its comments and docstrings, which may well give an example."""
    tree = ast.parse(path.read_text())
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value = ast.Constant(...)
    return ast.unparse(tree)


def files_that_mention(pattern, *allowed):
    paths = [path for package in ("mmt", "grid") for path in (ROOT / package).rglob("*.py")]
    lists_of_keys = ("migrations.py", "spelling.py")
    # A report needs no torch, so the words for each component live with the report's methods.
    allowed = (*allowed, "methods")
    outside = [p for p in paths if p.parent.name not in allowed and p.name not in lists_of_keys]
    suspects = [path for path in outside if re.search(pattern, path.read_text())]
    return [path.name for path in suspects if re.search(pattern, code_of(path))]


def test_only_objectives_know_of_a_critic():
    assert "a2c.py" in files_that_mention("[Cc]ritic")
    assert not files_that_mention(r"[Cc]ritic", "objectives")


def test_only_fusions_and_retrieval_know_one_fusion_from_another():
    names = [f"[\"']{name}[\"']" for name in FUSIONS if name != "none"]
    classes = [rf"\b{kind.__name__}\b" for kind in FUSIONS.values()]
    pattern = "|".join([*names, *classes, "Retrieving", "DenseOptions"])
    assert "rmmt.py" in files_that_mention(pattern)
    assert not files_that_mention(pattern, "fusions", "retrieval")


def test_only_the_place_that_chooses_asks_what_kind_a_trial_is():
    question = r"isinstance\(.*\b(Audit|Training)?(Config|Trial)\b|is_audit\b"
    assert files_that_mention(question) == ["kinds.py"]
