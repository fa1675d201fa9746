"""What needs no model imports no torch, and so answers at once."""

import pytest

from tests.toys import ROOT, command

GRID = str(ROOT / "grid/run.py")


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["-m", "mmt", "train", "--help"], "Usage"),
        (["-m", "mmt", "train", "--data", "typo"], "typo does not exist"),
        (["-m", "mmt", "audit", "mine.py", "--data", "typo"], "typo does not exist"),
        (["-m", "mmt", "translate", "typo"], "not a model folder"),
        ([GRID, "--space", "audit", "--data", "typo"], "typo does not exist"),
        (["-m", "mmt", "train", "--set", "dropuot=0"], "Did you mean 'dropout'"),
        (["-m", "mmt", "audit", "mine.py", "--set", "par=en-fr"], "Did you mean 'pair'"),
        ([GRID, "--space", "audit", "--set", "fusoin=gated"], "Did you mean 'fusion'"),
    ],
)
def test_help_and_a_mistyped_folder_or_key(arguments, said):
    done = command("-X", "importtime", *arguments)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert said in done.stdout + done.stderr and "typer" in imported and "torch" not in imported
