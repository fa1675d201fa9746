"""A trial stored by the first release. It must keep its id, its translations and its checkpoint.

Never write these files again: when a format changes, add a migration.
"""

import json
import shutil

import pytest

from mmt.support.files import read_json
from mmt.training.checkpoints import read_groups
from tests.toys import ROOT, feature_file, flags, history_of, text_file

STORED = ROOT / "tests/stored"
DATA = STORED / "data"
(TRIAL,) = (STORED / "out/trials").iterdir()


def test_the_model_still_translates_the_same(mmt):
    source, features = text_file(DATA, "test", "en"), feature_file(DATA, "test")
    done = mmt("translate", TRIAL, "--input", source, "--features", features)
    assert done.stdout == (TRIAL / "hypotheses/test.txt").read_text()
    assert len(set(done.stdout.splitlines())) > 4


def test_the_space_finds_its_trial_and_reports_on_it(tmp_path, mmt_grid):
    out = shutil.copytree(STORED / "out", tmp_path / "out")
    arguments = ["--space", STORED / "stored.yaml", "--data", DATA, "--out", out]
    assert f"{TRIAL.name}  done" in mmt_grid(*arguments, "--dry-run").stdout
    done = mmt_grid(*arguments)
    assert done.returncode == 0 and "1 of 1" in done.stdout


def test_the_stage_is_reused(tmp_path, mmt):
    (stage,) = (STORED / "out/stages").iterdir()
    history = read_groups(stage / "final.safetensors")[1]
    out = shutil.copytree(STORED / "out", tmp_path / "out", ignore=shutil.ignore_patterns("trials"))
    config = read_json(TRIAL / "config.json")["config"]
    result = json.loads(mmt("train", "--data", DATA, "--out", out, *flags(**config)).stdout)
    assert history_of(result) == history_of({"folder": TRIAL}) and len(history) > 2
    assert result["scores"]["test"] == pytest.approx(
        read_json(TRIAL / "result.json")["scores"]["test"], rel=1e-2
    )
