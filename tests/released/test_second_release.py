"""A space of gmnmt and an audit, as the second release stored them."""

import json
import shutil

import pytest

from mmt import api
from mmt.resolve import restore
from mmt.store.folders import Store
from mmt.trial.data_folder import DataFolder
from mmt.trial.run import run_trial
from tests.toys import CPU, ROOT, text_file


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(ROOT / "tests/stored/second", tmp_path / "copy")


def test_gmnmt_translates_as_it_did(stored, mmt):
    data = stored / "objects/data"
    (trial,) = api.trials(stored / "objects/out", {"features": "detr"})
    given = ["--input", text_file(data, "test", "en")]
    given += ["--objects", data / "features_detr/test-detr-objects.npy"]
    expected = Store(stored / "objects/out").trial(trial["id"]).translations("test")
    assert mmt("translate", trial["model"], *given).stdout.splitlines() == expected


def test_gmnmt_is_reported_without_a_verdict_until_its_controls_are_mended(
    stored, mmt_grid, trained
):
    folder, out = stored / "objects", stored / "objects/out"

    def verdict():
        done = mmt_grid(
            "--space",
            folder / "objects.yaml",
            "--data",
            folder / "data",
            "--out",
            out,
            "--report-only",
        )
        assert done.stdout.count("1 of 1") == 3
        return json.loads((out / "spaces/objects/verdicts.json").read_text())[0]

    assert "edges of the real image" in verdict()["sentence"]
    epochs = {}
    for trial in api.trials(out):
        trained.clear()
        run_trial(restore(trial["config"]), DataFolder(folder / "data"), Store(out), CPU)
        epochs[trial["config"].get("features")] = len(trained)
    assert epochs == {None: 0, "detr": 0, "noise:detr": 30}
    assert verdict()["gain"] != "incomplete"


def test_an_audit_is_reported_and_keeps_its_answers(stored, mmt, mmt_grid):
    folder, out = stored / "audit", stored / "audit/out"
    before = json.loads((out / "spaces/audit-painter/verdicts.json").read_text())[0]
    done = mmt_grid("--space", "audit-painter", "--out", out, "--report-only")
    (now,) = api.verdicts("audit-painter", out)
    assert now["sentence"] in done.stdout
    # That release said "gains from it" of the same lead, which now takes retrained controls.
    assert (before["gain"], now["gain"]) == ("gains", "better_with_image")
    assert before["sentence"].partition("gains from it: ")[2] in now["sentence"]
    assert now["dependence"] == before["dependence"]
    arguments = ["--data", folder / "data", "--out", out, "--set", "audit_shuffles=1", "--json"]
    done = mmt("audit", folder / "painter.py", *arguments)
    assert json.loads(done.stdout)["sentence"] == now["sentence"]
    assert "to make" not in done.stderr and not (out / "set-aside").exists()


def test_a_tuned_launch_is_reported_without_its_data_or_plug_ins(stored, mmt_grid):
    out = stored / "tuned/out"
    before = api.results("tuned", out)
    (verdict,) = json.loads((out / "spaces/tuned/verdicts.json").read_text())
    for name in ("scaled.py", "length.py", "tuned.yaml"):
        (stored / "tuned" / name).unlink()
    for _ in ("as it was stored", "as it is now"):
        assert mmt_grid("--space", "tuned", "--out", out, "--report-only").returncode == 0
        rows = zip(before, api.results("tuned", out), strict=True)
        assert len(before) == 15 and all(old.items() <= new.items() for old, new in rows)
        (now,) = json.loads((out / "spaces/tuned/verdicts.json").read_text())
        assert now["system"] == verdict["system"]
        assert now["config"].items() >= verdict["config"].items()
        differences = [[row["difference"] for row in v["comparisons"]] for v in (now, verdict)]
        assert differences[0][: len(differences[1])] == differences[1]


def test_a_feature_set_is_still_whole(stored, mmt):
    data = stored / "audit/data"
    shutil.copytree(stored / "features", data, dirs_exist_ok=True)
    before = {path: path.read_bytes() for path in data.glob("features_*/*.npy")}
    done = mmt("features", "--data", data)
    assert "is complete" in done.stdout and "Extracting" not in done.stderr
    assert before == {path: path.read_bytes() for path in before} and len(before) == 3
    assert "test: pooled features (8, 2048)" in mmt("check", "--data", data).stdout


@pytest.mark.slow
def test_a_pretrained_model_translates_as_it_did(stored, mmt):
    (trial,) = (stored / "pretrained/out/trials").iterdir()
    done = mmt("translate", trial, "--input", stored / "audit/data/data/task1/raw/test.en")
    assert done.stdout == (trial / "hypotheses/raw/test.txt").read_text()
