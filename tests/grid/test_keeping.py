"""Reporting again loses no report and no file of the user's, and is about the right launch."""

import json
import shutil

import pytest

from grid.report.saving import save_report
from mmt import api
from tests.planted import cheaply, plant, plant_all, report_on
from tests.sweeps import Sweep
from tests.toys import TOY


@pytest.fixture(autouse=True)
def without_curves_or_mlflow(monkeypatch):
    for method in ("sync", "attach_report"):
        monkeypatch.setattr(f"grid.tracking.Mirror.{method}", lambda *_: None)
    monkeypatch.setattr("grid.report.charts.line_charts", lambda _: [])
    with cheaply():
        yield


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def reported(sweep, **keys):
    plan = plant_all(sweep.plan(**keys), lambda cell: plant(cell, 0))
    return plan, report_on(plan)


@pytest.mark.parametrize("with_data", [True, False])
def test_a_report_outlives_all_its_trials(world, tmp_path, mmt_grid, with_data):
    sweep = Sweep(tmp_path, world, metrics=[])
    _, folder = reported(sweep, seed="3,4")
    before = contents(folder)
    shutil.rmtree(sweep.out / "trials")
    arguments = sweep.arguments if with_data else ["--space", "toy", "--out", sweep.out]
    done = mmt_grid(*arguments, "--report-only")
    assert done.returncode == 2 and "The last one is kept" in done.stderr
    assert contents(folder) == before

    reported(sweep, seed="5")
    assert [contents(kept) for kept in sweep.out.glob("spaces/toy@*")] == [before]


def test_a_report_is_kept_when_some_of_its_trials_are_gone(world, tmp_path, mmt_grid):
    sweep = Sweep(tmp_path, world, metrics=[], seeds=[1, 2])
    plan, folder = reported(sweep)
    before = (folder / "report.html").read_bytes()
    shutil.rmtree(plan.cells[0].folder.path)
    for _ in range(2):
        assert "1 of 2" in mmt_grid(*sweep.arguments, "--report-only").stdout
    assert [page.read_bytes() for page in folder.glob("earlier/*/report.html")] == [before]


def test_own_and_edited_files_stay_and_ours_are_renewed(tmp_path):
    names = ["paper.tex", "tables/a.csv", "tables/old.csv", "figures/old.svg", "results.csv"]
    save_report(tmp_path, dict.fromkeys(names, b"first"))
    for name in ("paper.tex", "tables/mine.tex", "figures/old.svg", "results.csv"):
        (tmp_path / name).write_bytes(b"mine")
    for content in (b"second", b"third"):
        save_report(tmp_path, dict.fromkeys(["paper.tex", "tables/a.csv", "results.csv"], content))
    (displaced,) = tmp_path.glob("earlier/*/*")
    assert (displaced.name, displaced.read_bytes()) == ("results.csv", b"mine")
    shutil.rmtree(tmp_path / "earlier")
    (tmp_path / "written.json").unlink()
    assert contents(tmp_path) == {
        **dict.fromkeys(["paper.tex", "tables/mine.tex", "figures/old.svg"], b"mine"),
        **dict.fromkeys(["paper.new.tex", "tables/a.csv", "results.csv"], b"third"),
    }

    # With no record, as an earlier release left it, any file may have been edited.
    save_report(tmp_path, {"paper.tex": b"fourth"})
    assert [path.read_bytes() for path in tmp_path.glob("earlier/*/paper.tex")] == [b"mine"]


def test_a_value_that_only_ends_alike_is_another_launch(world, tmp_path, mmt_grid):
    sweep = Sweep(tmp_path, world, metrics=[])
    for folder, word in {"ours": "red", "theirs": "dog"}.items():
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "words.txt").write_text(word)
    _, folder = reported(sweep, mask=f"words:{tmp_path}/ours/words.txt")
    before = contents(folder)
    other = ["--set", f"mask=words:{tmp_path}/theirs/words.txt"]
    done = mmt_grid("--space", tmp_path / "toy.yaml", "--out", sweep.out, "--report-only", *other)
    assert done.returncode == 2 and "nothing to report" in done.stderr
    assert contents(folder) == before


def test_show_pairs_seeds_as_the_space_does_and_gives_the_reports_interval(world, tmp_path):
    space = {"products": {"fusion": "gated"}, "controls": ["text_only", "noise"], "metrics": []}
    sweep = Sweep(tmp_path, world, fixed=TOY, seeds=[1, 2, 3], pair_seeds=True, **space)
    plan = sweep.plan()
    for cell in plan.cells:
        plant(cell, cell.seed + 0.5 * (cell.settings.get("features") == "resnet"))
        facts = {"config": cell.settings, "system": plan.trials[cell].facts}
        cell.folder.write("config", facts | {"stages": cell.stages})
    folder = report_on(plan)
    model, text_only = plan.cells[:2]

    def shown(a, b):
        return api.show(a.id, sweep.out, against=b.id)["comparison"]["bleu"]

    row = json.loads((folder / "verdicts.json").read_text())[0]["comparisons"][0]
    assert [shown(model, text_only)[end] for end in ("low", "high")] == [row["low"], row["high"]]
    assert shown(text_only, model)["high"] == pytest.approx(-row["low"])

    shutil.rmtree(plan.cells[-3].folder.path)  # the report's runs are no longer all there
    found = shown(model, text_only)
    assert found["paired"] and list(found["runs"]) == [2, 2] and "report" not in found["note"]
