"""A trial and a launch of `mlp_form=equal`, which their release took for Qian et al.'s model.

Never write these files again. Only their absolute paths were made relative.
"""

import shutil

import pytest

from grid.records import recorded_results
from grid.report.papers import exhibits
from mmt.store.folders import Store
from mmt.store.launches import read_launch
from tests.toys import ROOT, feature_file, text_file

STORED = ROOT / "tests/stored/concat_mlp_equal"
DATA = ROOT / "tests/stored/data"
(TRIAL,) = (STORED / "out/trials").iterdir()


@pytest.fixture
def out(tmp_path):
    return shutil.copytree(STORED / "out", tmp_path / "out")


def test_the_model_still_translates_the_same(mmt):
    source, features = text_file(DATA, "test", "en"), feature_file(DATA, "test")
    done = mmt("translate", TRIAL, "--input", source, "--features", features)
    assert done.stdout == (TRIAL / "hypotheses/test.txt").read_text()
    assert len(set(done.stdout.splitlines())) > 4


def test_the_space_says_how_to_find_the_trial(out, mmt_grid):
    arguments = ["--space", STORED / "reinforcement.yaml", "--data", DATA, "--out", out]
    planned = mmt_grid(*arguments, "--dry-run")
    assert "pending" in planned.stdout and "--set mlp_form=equal" in planned.stderr
    found = mmt_grid(*arguments, "--dry-run", "--set", "mlp_form=equal")
    assert f"{TRIAL.name}  done" in found.stdout


def test_the_launch_is_reported_but_in_none_of_the_papers_tables(out, mmt_grid):
    launch = read_launch(out / "spaces/reinforcement")
    (system,) = launch.design["systems"].values()
    assert "backbone=lstm fusion=concat_mlp" in system["departures"]

    found = exhibits(recorded_results(launch, Store(out)))
    assert not found.tables and not found.charts
    assert "1 of 1" in mmt_grid("--space", "reinforcement", "--out", out, "--report-only").stdout
    methods = (out / "spaces/reinforcement/methods.txt").read_text()
    assert "mlp_form=equal" in methods and "Qian" not in methods
