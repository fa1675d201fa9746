"""Returning to an experiment: exporting it, freeing its disk, and adding to it."""

import json
import shlex
import shutil
import threading
import zipfile

import pytest

from grid.launch.scoring_ahead import ScoringAhead
from grid.plan.afresh import afresh_warning
from grid.space import ContrastiveSection
from grid.sweep import record_with_data
from mmt import api
from mmt.errors import InputError
from mmt.store.folders import ANSWERS, Store
from mmt.store.launches import Running, announcing
from mmt.store.names import name_systems
from mmt.trial.run import run_trial
from tests.planted import cheaply, plant, plant_all, report_on
from tests.sweeps import Sweep
from tests.toys import CPU, ROOT, text_file, toy_trial, write_lines

SPACE = {"products": {"fusion": "gated"}, "controls": ["text_only"], "seeds": [1, 2]}


@pytest.fixture(autouse=True)
def without_pdfs():
    with cheaply():
        yield


@pytest.fixture(scope="module")
def trained_once(world, tmp_path_factory):
    """The space `toy`, and the space `other`, which shares its two text-only trials."""
    folder = tmp_path_factory.mktemp("living")
    sweep = Sweep(folder, world, **SPACE)
    plan = sweep.plan()
    for cell in plan.cells:
        run_trial(plan.trials[cell].config, plan.data, plan.store, CPU, for_grid=True)
    other = sweep.plan(fusion="none")
    other.space.name = "other"
    with cheaply():
        report_on(plan)
        report_on(other)
    return sweep


@pytest.fixture
def out(trained_once, tmp_path):
    return shutil.copytree(trained_once.out, tmp_path / "out")


def ids(out, **where):
    return {trial["id"] for trial in api.trials(out, where)}


def verdicts_without_commands(space, out):
    return [verdict | {"continue": None} for verdict in api.verdicts(space, out)]


def test_an_export_gives_the_same_verdicts_and_holds_nothing_else(out, tmp_path, mmt, mmt_grid):
    write_lines(out / "trials" / min(ids(out)) / "notes.txt", ["private"])
    write_lines(out / "looks/0123456789abcdef.json", ["another model's"])
    done = mmt("export", "toy", "--out", out, "--to", tmp_path / "sent.zip")
    assert "Exported 4 trials" in done.stderr

    with zipfile.ZipFile(tmp_path / "sent.zip") as archive:
        names = " ".join(archive.namelist())
        archive.extractall(tmp_path)
    for unwanted in ("safetensors", "other", "notes.txt", "0123456789abcdef", "report.html"):
        assert unwanted not in names
    theirs = tmp_path / "sent"
    command = shlex.split((theirs / "README.txt").read_text().splitlines()[-1])
    done = mmt_grid(*[theirs if word == "." else word for word in command[1:]])
    assert done.returncode == 0 and "damaged" not in done.stderr
    assert verdicts_without_commands("toy", theirs) == verdicts_without_commands("toy", out)
    chrf = [[row["test_chrf"] for row in api.results("toy", each)] for each in (theirs, out)]
    assert chrf[0] == chrf[1]


def test_an_export_keeps_the_looks_and_a_plug_ins_scores(tmp_path, mmt_grid):
    """Without its looks, a verdict on added seeds would get too narrow an interval."""
    for stored, space in (("third/grid/out", "looked"), ("second/tuned/out", "tuned")):
        out = shutil.copytree(ROOT / "tests/stored" / stored, tmp_path / space)
        mmt_grid("--space", space, "--out", out, "--report-only")
        theirs = api.export(space, out, tmp_path / f"{space}-sent")["path"]
        looks = {path.name for path in Store(tmp_path / f"{space}-sent").listed("looks")}
        assert looks and looks <= {path.name for path in Store(out).listed("looks")}
        mmt_grid("--space", space, "--out", theirs, "--report-only")
        assert verdicts_without_commands(space, theirs) == verdicts_without_commands(space, out)
        columns = [api.results(space, each)[0].keys() for each in (theirs, out)]
        assert columns[0] == columns[1]


def test_an_export_overwrites_nothing_and_names_a_mistyped_space(out, tmp_path):
    mine = write_lines(tmp_path / "mine/thesis.tex", ["years of work"])
    with pytest.raises(InputError, match="exists already"):
        api.export("toy", out, mine.parent)
    assert mine.exists()
    with pytest.raises(InputError, match="Did you mean 'toy'"):
        api.export("toys", out, tmp_path / "new")


def test_pruning_a_space_keeps_what_another_uses_and_its_report(out, mmt):
    shared = ids(out, fusion="none")
    shared_files = {path for trial in shared for path in (out / "trials" / trial).rglob("*")}
    shared_stages = {stage for t in shared for stage in Store(out).trial(t).description().stages}
    done = mmt("prune", "--out", out, "--space", "toy", "--yes")
    assert "Keeping 2 trials also used by other" in done.stderr
    assert ids(out) == shared and all(path.exists() for path in shared_files)
    assert {path.name for path in Store(out).listed("stages")} == shared_stages
    assert len(api.results("toy", out)) == 4

    api.prune(out, space=["toy", "other"], yes=True)
    assert not ids(out) and not Store(out).listed("stages")


def test_pruning_models_keeps_the_verdicts_and_trains_nothing_again(
    out, trained_once, mmt_grid, trained
):
    before = verdicts_without_commands("toy", out)
    gone = api.prune(out, space="toy", models=True, yes=True)
    assert sorted(removal["kind"] for removal in gone) == ["model"] * 2 + ["stage"] * 2
    with_models = {trial["id"] for trial in api.trials(out) if trial["model"]}
    assert with_models == ids(out, fusion="none")

    done = mmt_grid(*trained_once.arguments, "--out", out)
    assert done.returncode == 0 and "0 to run" in done.stderr and not trained
    assert verdicts_without_commands("toy", out) == before


def test_a_pruned_models_contrastive_hits_stand(out, trained_once, world):
    def hits():
        plan = trained_once.plan()
        plan.space.contrastive = ContrastiveSection(data=str(world / "contrastive"))
        plan.store = Store(out)
        plan.start_again()
        return record_with_data(plan).experiment.contrastive.hits

    before = hits()
    assert api.prune(out, space="toy", models=True, yes=True)
    assert hits() == before and len(before) == 4


def test_pruning_a_space_keeps_a_trial_that_was_asked_for_by_itself(out, world):
    own = toy_trial(world, out, fusion="gated", seed=1)["id"]
    assert own in ids(out, fusion="gated") and len(ids(out)) == 4
    api.prune(out, space=["toy", "other"], yes=True)
    assert ids(out) == {own} and api.show(own, out)["model"]


@pytest.mark.parametrize("models", [False, True])
def test_paid_answers_outlive_the_pruning_of_their_space(tmp_path, models):
    out = shutil.copytree(ROOT / "tests/stored/second/audit/out", tmp_path / "out")
    answers = list(out.glob(f"stages/*/{ANSWERS}"))
    api.prune(out, space="audit-painter", models=models, yes=True)
    api.prune(out, sorted(ids(out)), models=True, yes=True)
    assert answers and all(path.exists() for path in answers) and ids(out)


def test_a_running_space_and_models_of_no_choice_are_refused(out):
    with pytest.raises(InputError, match="whose models"):
        api.prune(out, models=True, yes=True)
    with announcing(Store(out)) as announce:
        announce(Running("toy", sorted(ids(out)), []))
        with pytest.raises(InputError, match="Nothing was removed"):
            api.prune(out, space="toy", yes=True)
    assert all(trial["model"] for trial in api.trials(out))


def test_a_command_that_forgets_the_last_launchs_keys_says_so(world, tmp_path, mmt_grid):
    sweep = Sweep(tmp_path, world, **SPACE)
    first = plant_all(sweep.plan(mask="keep:2"), lambda cell: plant(cell, 0))
    report_on(first)

    def told(*flags):
        return mmt_grid(*sweep.arguments, "--dry-run", *flags).stderr

    warning = told("--set", "fusion=gated,balanced")
    assert "which also had --set mask=keep:2. It has 6 trials to run" in warning
    (advice,) = [line for line in warning.splitlines() if line.startswith("  mmt-grid")]
    done = mmt_grid(*shlex.split(advice)[1:], "--dry-run")
    assert "6 cells, 4 done" in done.stderr and "does not add" not in done.stderr
    assert "does not add" not in told("--set", "mask=keep:3")


def test_other_data_is_warned_of_only_if_none_was_named(world, own_world, tmp_path):
    sweep = Sweep(tmp_path, world, **SPACE)
    record_with_data(plant_all(sweep.plan(), lambda cell: plant(cell, 0)))
    sweep.data = own_world
    assert afresh_warning(sweep.plan(), names_data=False) is None  # It is a copy.

    references = text_file(own_world, "val", "de")
    references.write_text("ein " + references.read_text())
    assert f"which also had --data {world}." in afresh_warning(sweep.plan(), names_data=False)
    assert afresh_warning(sweep.plan(), names_data=True) is None


def test_finished_trials_are_scored_before_the_report_needs_it(out, trained_once, monkeypatch):
    shutil.rmtree(out / "metrics")
    plan = trained_once.plan()
    plan.store = Store(out)
    plan.start_again()
    ScoringAhead(plan.experiment, plan.cells).score_finished(threading.Event())

    def refuse(*_):
        raise AssertionError("The report had to score a trial.")

    monkeypatch.setattr("mmt.store.sentence_counts.sentence_counts", refuse)
    report_on(plan)
    assert all(row["test_chrf"] is not None for row in api.results("toy", out))


def test_every_masked_system_is_named_as_masked():
    gated = {"fusion": "gated", "features": "resnet", "mask": "keep:2", "dropout": 0.1}
    systems = {
        "plain": gated | {"mask": "none"},
        "masked": gated,
        "control": gated | {"features": "noise"},
    }
    assert list(name_systems(systems).values()) == [
        "gated resnet",
        "gated resnet mask=keep:2",
        "gated noise mask=keep:2",
    ]
    names = name_systems(systems | {"plain": gated | {"dropout": 0.3}})
    assert names["control"] == "gated noise mask=keep:2 dropout=0.1"


def test_the_trials_of_one_space_are_named_among_themselves(out, mmt):
    listed = json.loads(mmt("trials", "--out", out, "--space", "other", "--json").stdout)
    assert [trial["system"] for trial in listed] == ["text-only"] * 2
