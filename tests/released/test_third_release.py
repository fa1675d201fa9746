"""A launch with its looks, its trials and two audits, as the third release stored them."""

import json
import shutil

import pytest

from mmt import api
from mmt.resolve import restore
from mmt.store.folders import Store
from mmt.trial.data_folder import DataFolder
from mmt.trial.run import run_trial
from tests.toys import CPU, ROOT, feature_file, text_file

STORED = ROOT / "tests/stored"
TOY_DATA = STORED / "data"
AUDITED_DATA = STORED / "second/audit/data"


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(STORED / "third", tmp_path / "copy")


def test_the_launch_is_reported_with_the_intervals_that_its_looks_gave(stored, mmt_grid):
    out = stored / "grid/out"
    rows_before = api.results("looked", out)
    (before,) = json.loads((out / "spaces/looked/verdicts.json").read_text())
    (stored / "grid/looked.yaml").unlink()

    assert mmt_grid("--space", "looked", "--out", out, "--report-only").returncode == 0

    rows_now = api.results("looked", out)
    assert len(rows_before) == 9
    for old, new in zip(rows_before, rows_now, strict=True):
        assert old.items() <= new.items()
    (now,) = api.verdicts("looked", out)
    assert (now["gain"], now["dependence"]) == (before["gain"], before["dependence"])
    for old, new in zip(before["comparisons"], now["comparisons"], strict=True):
        assert new["difference"] == pytest.approx(old["difference"])
        assert new["low"] == pytest.approx(old["low"], rel=0.05)
    assert "Gated Fusion" in (out / "spaces/looked/report.html").read_text()


def test_a_model_translates_as_it_did(stored, mmt):
    out = stored / "grid/out"
    (trial,) = api.trials(out, {"features": "resnet", "seed": 1})
    inputs = ["--input", text_file(TOY_DATA, "test", "en")]
    inputs += ["--features", feature_file(TOY_DATA, "test")]
    expected = Store(out).trial(trial["id"]).translations("test")
    assert mmt("translate", trial["model"], *inputs).stdout.splitlines() == expected


def test_its_trials_are_reused_with_no_training(stored, trained):
    out = stored / "grid/out"
    for trial in api.trials(out, {"seed": 1}):
        result = run_trial(restore(trial["config"]), DataFolder(TOY_DATA), Store(out), CPU)
        assert result["id"] == trial["id"]
    assert not trained
    assert not (out / "set-aside").exists()


def test_an_audit_keeps_its_answers(stored, mmt):
    out = stored / "audit/out"
    arguments = ["--data", AUDITED_DATA, "--out", out, "--set", "audit_shuffles=1", "--json"]
    done = mmt("audit", stored / "audit/forgetful.py", *arguments)
    assert json.loads(done.stdout)["dependence"]["difference"] == pytest.approx(35.654, abs=0.001)
    assert "to make" not in done.stderr


def test_a_failed_answer_keeps_its_cause(stored):
    from mmt.auditing.answers import Answers
    from mmt.auditing.replies import Failure, Fault

    out = stored / "audit/out"
    (trial,) = api.trials(out, {"served_model": "toy"})
    (stage,) = Store(out).trial(trial["id"]).read("config")["stages"]
    answers = Answers(Store(out).stage(stage))

    class CutShort:
        key = "4cbcb51695fc2e05"

    assert answers[CutShort] == Failure(Fault.CUT)
