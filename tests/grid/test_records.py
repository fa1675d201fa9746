"""A results folder opens by itself, wherever it is, and a later launch loses no earlier one."""

import json
import shlex
import shutil

import pytest

from mmt import api
from tests.planted import plant, plant_all
from tests.sweeps import Sweep
from tests.toys import ROOT, command, documented


@pytest.fixture
def sweep(own_world, tmp_path, mmt_grid):
    """A reported space with a plug-in, its option and its controls."""
    products = {"fusion": documented("ImageToken", tmp_path).name, "image_tokens": 2}
    controls = ["text_only", "noise"]
    made = Sweep(tmp_path, own_world, products=products, controls=controls, metrics=["chrf"])
    made.train_here()
    assert mmt_grid(*made.arguments).returncode == 0
    return made


def outputs(folder):
    files = [folder / "results.csv", folder / "verdicts.json", *folder.glob("tables/*")]
    return {path.name: path.read_text() for path in files}


@pytest.mark.parametrize("lacking", ["features", "plug-in", "everything"])
def test_a_co_author_gets_the_same_report(sweep, tmp_path, mmt_grid, lacking):
    before, theirs = outputs(sweep.out / "spaces/toy"), sweep.out.rename(tmp_path / "theirs")
    shutil.rmtree(theirs / "metrics")
    arguments = sweep.arguments
    if lacking == "features":
        shutil.rmtree(sweep.data / "features_resnet50")
    else:
        (tmp_path / "image_token.py").unlink()
    if lacking == "everything":
        shutil.rmtree(sweep.data)
        (tmp_path / "toy.yaml").unlink()
        arguments = ["--space", "toy"]
    done = mmt_grid(*arguments, "--out", theirs, "--report-only")
    assert done.returncode == 0 and "waiting" not in done.stderr
    after = outputs(theirs / "spaces/toy")
    assert {k: text.replace(str(theirs), str(sweep.out)) for k, text in after.items()} == before
    assert [path.name for path in theirs.glob("spaces/*")] == ["toy"]


@pytest.mark.parametrize(
    "take", [shutil.copytree, pytest.param(shutil.move, marks=pytest.mark.slow)]
)
def test_a_copied_or_moved_folder_never_writes_into_its_old_place(sweep, tmp_path, take):
    original, sweep.out = sweep.out, take(sweep.out, tmp_path / "elsewhere")
    before = {path: path.stat().st_mtime_ns for path in original.rglob("*")}
    sweep.train_here(seed="1,2")
    done = sweep.run("--out", sweep.out, "--set", "seed=1,2")  # MLflow here has the old paths
    assert done.returncode == 0 and original.exists() == (take is shutil.copytree)
    assert before == {path: path.stat().st_mtime_ns for path in original.rglob("*")}
    sweep.uri = f"sqlite:///{sweep.out}/mlflow.db"
    sweep.assert_mirrored()
    for run in sweep.runs():
        assert run.info.artifact_uri.startswith(sweep.out.as_uri())
        assert run.data.tags["model"].startswith(str(sweep.out))
        assert "result.json" in {a.path for a in sweep.client().list_artifacts(run.info.run_id)}


def test_a_second_launch_keeps_the_first_and_a_grown_one_replaces_it(sweep, mmt_grid):
    first = outputs(sweep.out / "spaces/toy")
    sweep.train_here(fusion="gated")
    assert "is kept in" in mmt_grid(*sweep.arguments, "--set", "fusion=gated").stderr
    (kept,) = sweep.out.glob("spaces/toy@*")
    assert outputs(kept) == first and sweep.rows()[0]["fusion"] == "gated"
    assert api.results(kept.name, sweep.out)[0]["image_tokens"] == 2

    sweep.train_here(fusion="gated", seed="1,2")
    mmt_grid(*sweep.arguments, "--set", "fusion=gated", "--set", "seed=1,2")
    assert len(sweep.rows()) == 6 and list(sweep.out.glob("spaces/toy@*")) == [kept]

    assert mmt_grid("--space", kept.name, "--out", sweep.out, "--report-only").returncode == 0
    assert outputs(sweep.out / "spaces/toy") == first
    (other,) = sweep.out.glob("spaces/toy@*")
    assert len(api.results(other.name, sweep.out)) == 6


def test_another_space_of_the_same_file_name_keeps_the_first(sweep, tmp_path, mmt_grid):
    first = outputs(sweep.out / "spaces/toy")
    (tmp_path / "other").mkdir()
    other = Sweep(tmp_path / "other", sweep.data, seeds=[7])
    mmt_grid(*other.arguments, "--out", sweep.out, "--report-only")
    assert [outputs(each) for each in sweep.out.glob("spaces/toy@*")] == [first]


def test_older_results_of_an_edited_fusion_are_named_and_kept(sweep, tmp_path, mmt_grid):
    first, fusion = outputs(sweep.out / "spaces/toy"), tmp_path / "image_token.py"
    fusion.write_text(fusion.read_text().replace("[tokens,", "[2 * tokens,"))
    told = mmt_grid(*sweep.arguments, "--report-only").stderr
    assert "image_token.py had other code" in told and "The 2 trials of that launch" in told
    assert [outputs(each) for each in sweep.out.glob("spaces/toy@*")] == [first]


def test_tuning_and_looks_are_replayed_without_the_data(own_world, tmp_path, mmt_grid):
    space = {"tune": {"weight_decay": [0, 0.1]}, "looks": [2, 3], "controls": ["text_only"]}
    sweep = Sweep(tmp_path, own_world, products={"fusion": "gated"}, **space)
    plan = plant_all(sweep.plan(), lambda cell: plant(cell, "features" in cell.settings, 1))
    mmt_grid(*sweep.arguments, "--report-only")
    before = outputs(sweep.out / "spaces/toy")
    assert len(sweep.rows()) == len(plan.cells) and json.loads(before["verdicts.json"])
    shutil.rmtree(own_world)
    assert "as it was recorded" in mmt_grid(*sweep.arguments, "--report-only").stderr
    assert outputs(sweep.out / "spaces/toy") == before


def test_a_record_never_makes_the_report_run_code(world, tmp_path, mmt_grid):
    sweep, fusion = Sweep(tmp_path, world), documented("ImageToken", tmp_path)
    plant_all(sweep.plan(fusion=fusion), lambda cell: plant(cell, 0))
    mmt_grid(*sweep.arguments, "--set", f"fusion={fusion}")
    fusion.write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    assert "1 of 1" in mmt_grid(*sweep.arguments, "--report-only").stdout
    record = sweep.out / "spaces/toy/launch.json"
    stored = json.loads(record.read_text())
    stored["design"]["metrics"][0] |= {"name": str(fusion), "is_shipped": True}
    record.write_text(json.dumps(stored))
    assert mmt_grid(*sweep.arguments, "--report-only").returncode == 2
    assert not (tmp_path / "ran").exists()


def test_a_report_on_a_copy_plans_nothing_and_imports_no_torch(sweep, tmp_path):
    copy = shutil.copytree(sweep.out, tmp_path / "copy")
    arguments = ["--space", "toy", "--out", copy, "--report-only"]
    done = command("-X", "importtime", ROOT / "grid/run.py", *arguments)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "1 of 1" in done.stdout and "grid.report.page" in imported
    assert not imported & {"torch", "ray", "grid.plan.plan"}


def test_a_shipped_space_that_has_changed_goes_on_as_it_was(world, tmp_path, mmt_grid, monkeypatch):
    space = {"controls": ["text_only", "noise"], "looks": [2], "bleu_margin": 0.01}
    sweep = Sweep(tmp_path, world, products={"fusion": "gated"}, **space)
    monkeypatch.setattr("grid.space_files.SHIPPED", tmp_path)
    planted = plant_all(sweep.plan(), lambda cell: plant(cell, 0, 1)).cells
    mmt_grid(*sweep.arguments, "--report-only")
    (tmp_path / "toy.yaml").write_text("fixed: {dropout: 0.25}")

    mmt_grid("--space", "toy", "--out", sweep.out, "--report-only")
    (verdict,) = api.verdicts("toy", sweep.out)
    listed = mmt_grid(*shlex.split(verdict["continue"])[1:], "--dry-run").stdout
    assert all(cell.id in listed for cell in planted) and "pending" in listed


def test_a_report_of_other_settings_never_replaces_one_with_results(world, tmp_path, mmt_grid):
    sweep = Sweep(tmp_path, world)
    plant_all(sweep.plan(dropout=0.2), lambda cell: plant(cell, 0))
    mmt_grid(*sweep.arguments, "--report-only", "--set", "dropout=0.2")
    before = outputs(sweep.out / "spaces/toy")
    done = mmt_grid(*sweep.arguments, "--report-only", "--set", "dropout=0.25")
    assert done.returncode == 2 and "latest launch had --set dropout=0.2." in done.stderr
    assert outputs(sweep.out / "spaces/toy") == before
