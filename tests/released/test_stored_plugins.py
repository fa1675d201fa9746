"""Plug-in models and a half-trained checkpoint, stored by the first release."""

import json
import shutil
from pathlib import Path

import pytest

from grid.plan.plan import Plan
from grid.space_files import read_space
from mmt.store.folders import Store
from mmt.trial.data_folder import DataFolder
from mmt.trial.run import run_trial
from tests.toys import CPU, ROOT, feature_file, history_of, text_file

DATA = ROOT / "tests/stored/data"


@pytest.fixture
def plan(tmp_path, monkeypatch):
    folder = shutil.copytree(ROOT / "tests/stored/plug-ins", tmp_path / "copy")
    monkeypatch.syspath_prepend(folder)
    space = read_space(str(folder / "stored.yaml"))
    return Plan(space, {}, DataFolder(DATA), Store(folder / "out"))


def test_the_trials_keep_their_ids_and_their_translations(plan, mmt):
    assert [cell.status() for cell in plan.cells] == ["done", "done", "pending"]
    given = ["--input", text_file(DATA, "test", "en"), "--features", feature_file(DATA, "test")]
    for trial in (cell.folder.path for cell in plan.cells[:2]):
        assert "pass --trust-code" in mmt("translate", trial, *given).stderr
        done = mmt("translate", trial, *given, "--trust-code")
        assert done.stdout == (trial / "hypotheses/test.txt").read_text()


def test_the_checkpoint_resumes_to_the_result_of_an_undisturbed_run(plan, trained):
    history = history_of(run_trial(plan.trials[plan.cells[2]].config, plan.data, plan.store, CPU))
    assert trained == ["joint", "joint"]
    expected = Path(plan.store.root.parent, "undisturbed-history.jsonl").read_text().splitlines()
    for row, wanted in zip(history[-2:], map(json.loads, expected[-2:]), strict=True):
        keys = ("epoch", "update", "valid_nll", "sampled_reward", "critic_loss")
        assert [row[key] for key in keys] == pytest.approx([wanted[key] for key in keys], rel=1e-3)


def test_finished_trials_of_plug_ins_that_open_no_file_are_reused(plan, trained):
    for cell in plan.cells[:2]:
        run_trial(plan.trials[cell].config, plan.data, plan.store, CPU)
    assert not trained and not (plan.store.root / "set-aside").exists()
