"""Every module of the first release still imports, with the names that it offered."""

import pickle
from importlib import import_module
from unittest import mock

import pytest

from mmt.support import files
from mmt.trial import run
from tests.toys import ROOT, command

RELEASED = [line.split() for line in (ROOT / "tests/stored/names.txt").read_text().splitlines()]


@pytest.mark.parametrize("line", RELEASED, ids=lambda line: line[0])
def test_a_module_offers_its_names(line):
    module = import_module(line[0])
    assert [name for name in line[1:] if not hasattr(module, name) or name not in dir(module)] == []


def test_an_old_path_reads_and_writes_the_same_objects():
    from mmt import files as old_files
    from mmt import trial

    assert old_files.digest is files.digest and trial.run_trial is run.run_trial
    with mock.patch("mmt.files.digest", "a"), mock.patch("mmt.trial.outline", "b"):
        assert (files.digest, run.outline) == ("a", "b")
    assert callable(files.digest) and callable(run.outline)
    assert pickle.loads(b"cmmt.files\ndigest\n.") is files.digest
    assert pickle.loads(pickle.dumps(old_files)) is old_files
    with pytest.raises(ImportError):
        from mmt.files import absent  # noqa: F401


def test_old_paths_that_needed_no_torch_still_need_none():
    program = "from mmt.store import *; from mmt import demo; import sys, mmt.evaluation.metrics\n"
    program += "import grid.tabulation; print(Store.__name__, 'torch' in sys.modules)"
    assert command("-c", program, cwd=ROOT).stdout == "Store False\n"
