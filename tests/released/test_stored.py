"""A trial stored by the first release. It must keep its id, its translations and its checkpoint.

Never write these files again: when a format changes, add a migration.
"""

import json
import shutil

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.torch import save_file

from mmt import api
from mmt.errors import InputError
from mmt.store.folders import Store
from mmt.support.files import read_json, write_json
from mmt.training.checkpoints import read_groups
from tests.toys import ROOT, feature_file, flags, history_of, text_file, toy_trial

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


def test_the_stage_is_reused(tmp_path, mmt, trained):
    (stage,) = (STORED / "out/stages").iterdir()
    history = read_groups(stage / "final.safetensors")[1]
    out = shutil.copytree(STORED / "out", tmp_path / "out")
    (out / "trials" / TRIAL.name / "result.json").unlink()
    config = read_json(TRIAL / "config.json")["config"]
    result = json.loads(mmt("train", "--data", DATA, "--out", out, *flags(**config)).stdout)
    assert history_of(result) == history_of({"folder": TRIAL}) and len(history) > 2
    assert not trained
    stored = read_json(TRIAL / "result.json")["scores"]["test"]
    del stored["awareness_p"], result["scores"]["test"]["awareness_p"]  # which was too small
    assert result["scores"]["test"] == pytest.approx(stored, rel=1e-2)


def test_a_trial_of_edited_code_is_not_taken_for_the_releases(tmp_path, mmt):
    out = shutil.copytree(STORED / "out", tmp_path / "out")
    provenance = out / "trials" / TRIAL.name / "provenance.json"
    write_json(provenance, read_json(provenance) | {"source": "0123456789abcdef"})
    config = read_json(TRIAL / "config.json")["config"]
    arguments = ["train", "--data", DATA, "--out", out, *flags(**config)]
    assert "was not a release" in mmt(*arguments).stderr
    assert mmt(*arguments, "--reuse").returncode == mmt(*arguments).returncode == 0


def test_a_new_seed_beside_the_stored_one_is_not_said_to_be_on_other_code(tmp_path, mmt, mmt_grid):
    out = shutil.copytree(STORED / "out", tmp_path / "out")
    config = read_json(TRIAL / "config.json")["config"] | {"seed": 2}
    mmt("train", "--data", DATA, "--out", out, *flags(**config))
    done = mmt_grid(
        "--space", STORED / "stored.yaml", "--data", DATA, "--out", out, "--set=seed=1,2"
    )
    assert "2 of 2" in done.stdout and "different code" not in done.stdout


def test_each_stored_file_has_a_format_and_a_newer_one_is_refused(world, bert, tmp_path):
    result = toy_trial(world, tmp_path, fusion="rmmt", bert=bert)
    readers = {
        ".json": read_json,
        ".jsonl": lambda path: json.loads(path.read_text().splitlines()[-1]),
        ".npz": np.load,
        ".safetensors": lambda path: safe_open(path, "pt").metadata(),
    }
    paths = [p for p in tmp_path.rglob("*") if p.suffix in readers and p.parent.name != "bert"]
    records = [readers[path.suffix](path) for path in paths if path.name != "captions.json"]
    assert [int(record["format"]) for record in records] == [1] * 21

    folder = Store(tmp_path).trial(result["id"])
    (folder.path / "history.jsonl").write_text('{"epoch": 0, "format": 2}')
    np.savez(folder.path / "sentences.npz", format=2)
    save_file({}, folder.model / "weights.safetensors", {"format": "2"})
    for read in (folder.history, folder.figures, lambda: api.load(folder.model)):
        with pytest.raises(InputError, match="newer mmt-grid"):
            read()


@pytest.mark.parametrize(
    ("folder", "form"), [("concat_mlp", "literal"), ("concat_mlp_added", "added")]
)
def test_a_concat_mlp_of_each_release_is_translated_listed_and_reported(
    tmp_path, mmt, mmt_grid, folder, form
):
    out = shutil.copytree(STORED / folder / "out", tmp_path / "out")
    (trial,) = (out / "trials").iterdir()
    source, features = text_file(DATA, "test", "en"), feature_file(DATA, "test")
    done = mmt("translate", trial, "--input", source, "--features", features)
    assert done.stdout == (trial / "hypotheses/test.txt").read_text()
    assert len(set(done.stdout.splitlines())) > 4
    assert trial.name[:8] in mmt("trials", "--out", out).stdout

    arguments = ["--space", STORED / "stored.yaml", "--data", DATA, "--out", out]
    arguments += flags(fusion="concat_mlp", mlp_width=16)
    planned = mmt_grid(*arguments, "--dry-run")
    assert "pending" in planned.stdout and f"--set mlp_form={form}" in planned.stderr
    assert "1 of 1" in mmt_grid(*arguments, "--report-only").stdout
    assert [row["id"] for row in api.results("stored", out)] == [trial.name]


def test_a_launch_without_its_data_is_reported_with_the_defaults_that_it_had(tmp_path, mmt_grid):
    out = shutil.copytree(STORED / "concat_mlp_added/out", tmp_path / "out")
    assert "1 of 1" in mmt_grid("--space", "stored", "--out", out, "--report-only").stdout
    assert "mlp_form=added" in (out / "spaces/stored/methods.txt").read_text()
