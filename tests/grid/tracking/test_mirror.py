"""What a run and an experiment show in MLflow."""

import json
import re
import shutil
import socket

import pytest
import sqlalchemy

from grid.tracking import Mirror, database, notes, owner, sqlite_file
from grid.tracking.notes import NOTE
from grid.tracking.passwords import described, without_password
from grid.tracking.run_names import ROOM, run_names
from grid.tracking.ui import bring_up_to_date
from mmt import api
from mmt.store.folders import Store
from mmt.support.files import write_json
from tests.sweeps import Sweep, mlflow_server
from tests.toys import TOY


def by_trial(sweep):
    return {run.data.tags["trial"]: run for run in sweep.runs()}


def test_systems_of_separate_commands_get_names_of_their_own(
    world, tmp_path, mmt_grid, monkeypatch
):
    monkeypatch.setattr("grid.tracking.runs.RUNS_PER_PAGE", 1)
    sweep = Sweep(tmp_path, world, products={"fusion": "gated"})
    for features in ("resnet", "noise"):
        sweep.train_here(features=features, seed="1,2")
        mmt_grid(*sweep.arguments, "--set", f"features={features}", "--set", "seed=1,2")
    systems = {(run.data.params["features"], run.data.tags["system"]) for run in sweep.runs()}
    assert len(systems) == 2 and all(features in system for features, system in systems)
    assert len({run.info.run_name[:ROOM] for run in sweep.runs()}) == 4


def test_long_names_differ_where_the_list_of_runs_shows_them():
    systems = {f"doubly_attentive noise weight_decay={decay}" for decay in (0, 0.1, 0.001)}
    shown = {f"{''.join(name)}{n}"[:ROOM] for name in run_names(systems).values() for n in (1, 2)}
    assert len(shown) == 6


def test_a_run_tells_its_whole_story(world, tmp_path, mmt_grid):
    sweep = Sweep(tmp_path, world, products={"objective": "a2c", "joint_epochs": 1})
    (folder,) = sweep.train_here()
    mmt_grid(*sweep.arguments)
    (run,), result = sweep.runs(), folder.result()
    tags, metrics = run.data.tags, run.data.metrics
    assert tags["model"] == str(folder.model) and f"mmt translate '{folder.model}'" in tags[NOTE]
    assert tags["stage"] == folder.history()[-1]["stage"] != "mle"
    assert run.inputs.dataset_inputs[0].dataset.name == "data en-de"
    assert run.info.end_time - run.info.start_time == pytest.approx(1000 * result["seconds"], abs=2)
    assert "Its stages, by epoch: mle 1 to 2; " in tags[NOTE]
    (start,) = result["stage_starts"].values()
    assert metrics["RL/BLEU start"] == start["valid_bleu"]
    assert metrics["BLEU/val"] == metrics["val_bleu"]
    assert metrics["curve/BLEU"] == metrics["valid_bleu"]
    titles = [key[:12] for key in metrics if "/" in key]  # as a laptop shows them
    assert len(set(titles)) == len(titles) > 15
    for key in (key for key in metrics if "/" in key):  # no two figures share a grouped name
        steps = [each.step for each in sweep.client().get_metric_history(run.info.run_id, key)]
        assert len(steps) == len(set(steps)), key


def test_stopped_and_failed_runs_say_so_until_they_are_mended(world, tmp_path, mmt_grid):
    sweep = Sweep(tmp_path, world, seeds=[1, 2])
    stopped, failed = sweep.train_here()
    results = {folder: folder.result() for folder in (stopped, failed)}
    for folder in results:
        folder.remove("result")
    traceback = (
        '  File "mine.py", line 7, in after\n    save()\n'
        '  File "site-packages/a.py", line 1, in f\n    x\nOSError: <disk> full\n'
    )
    failed.write("failure", {"cause": "OSError: <disk> full", "traceback": traceback})
    mmt_grid(*sweep.arguments, "--report-only")
    runs = by_trial(sweep)
    assert (
        runs[stopped.id].info.status == "KILLED" and "Stopped" in runs[stopped.id].data.tags[NOTE]
    )
    assert "OSError: &lt;disk> full" in runs[failed.id].data.tags[NOTE]
    assert "`mine.py:7`: `save()`" in runs[failed.id].data.tags[NOTE]
    assert f"--out '{sweep.out}'" in runs[failed.id].data.tags[NOTE]

    failed.remove("failure")
    for folder, result in results.items():
        folder.write("result", result)
    mmt_grid(*sweep.arguments)
    for run in sweep.runs():
        assert run.info.status == "FINISHED" and "cause" not in run.data.tags
        assert "OSError" not in json.dumps(run.data.tags) and "Stopped" not in run.data.tags[NOTE]
        assert "failure.json" not in {
            a.path for a in sweep.client().list_artifacts(run.info.run_id)
        }


def test_the_verdict_comes_first_and_a_users_notes_and_names_survive(world, tmp_path, mmt_grid):
    space = {"products": {"fusion": "gated"}, "controls": ["text_only"], "description": "About it."}
    sweep = Sweep(tmp_path, world, **space)
    trial = sweep.train_here()[0].id
    mmt_grid(*sweep.arguments)
    client, run = sweep.client(), by_trial(sweep)[trial].info

    def note():
        return client.get_experiment(run.experiment_id).tags[NOTE]

    client.set_experiment_tag(run.experiment_id, NOTE, f"{note()}\n\nAsk Ana.")
    client.update_run(run.run_id, name="the best")
    sets = ["--set", "weight_decay=0,0.1"]
    sweep.train_here(weight_decay="0,0.1")
    mmt_grid(*sweep.arguments, *sets)
    assert note().startswith("[The report](") and note().endswith("About it.\n\nAsk Ana.")
    assert note().count("The report") == 1 and "gated: never learned" in note().splitlines()[0]
    assert by_trial(sweep)[trial].info.run_name == "the best"
    assert "weight_decay=0" in by_trial(sweep)[trial].data.tags["system"]


@pytest.mark.parametrize("uri", ["./mlruns", "file:///tmp/mlruns", "sqlite://a.db", "s3://runs"])
def test_a_store_that_mlflow_will_never_take_is_refused_at_once(world, tmp_path, mmt_grid, uri):
    sweep = Sweep(tmp_path, world)
    done = mmt_grid(*sweep.arguments, "--tracking-uri", uri)
    assert done.returncode == 2 and "Cannot track" in done.stderr and not sweep.out.exists()


def test_folders_that_share_a_store_never_touch_each_others_runs(world, tmp_path):
    sweep = Sweep(tmp_path, world)
    sweep.uri = f"sqlite:///{tmp_path}/shared.db"
    (trial,) = sweep.train_here()

    def sync(folder):
        sweep.out = tmp_path / folder
        mirror, report = Mirror(Store(sweep.out), sweep.uri), sweep.out / "report"
        mirror.sync(sweep.plan().results())
        write_json(report / "verdicts.json", [{"system": "a", "sentence": f"Verdict in {folder}"}])
        mirror.attach_report(report, None)
        assert mirror.fault is None
        return {run.info.run_id: run.to_dictionary() for run in sweep.runs()}

    def run_afresh(folder, year):
        path = tmp_path / folder / "trials" / trial.id / "provenance.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | {"started": f"{year}-01-01"}))

    first = sweep.out.name
    (run,) = before = sync(first)
    shutil.copytree(tmp_path / first, tmp_path / "copy")
    for year in (2001, 2002):
        run_afresh("copy", year)
        now = sync("copy")
        assert len(now) == 2 and now[run] == before[run]
    assert sync(first) == now
    note = sweep.client().get_experiment_by_name("toy").tags[NOTE]
    assert first in note.splitlines()[0] and note.count("Verdict in copy") == 1

    sweep.client().delete_tag(run, owner.TAG)  # as an earlier release left it
    assert sync("copy").keys() == now.keys() and sync(first) == now
    (tmp_path / "copy").rename(tmp_path / "moved")
    assert sync("moved").keys() == now.keys()


def test_no_password_is_printed(world, tmp_path, mmt_grid):
    sweep = Sweep(tmp_path, world)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{closed.getsockname()[1]}"
        for password, flag in [("hunter%402", "--report-only"), ("a/hunter#2", "--dry-run")]:
            uri = f"http://ana:{password}@{host}"
            done = mmt_grid(*sweep.arguments, flag, "--tracking-uri", uri)
            assert host in done.stderr and "hunter" not in done.stdout + done.stderr
    for uri in ("postgresql://ana:hunter[2@db/runs", "mysql://db/runs?user=ana&password=hunter2"):
        assert "hunter" not in without_password(uri) + described(ValueError(f"No {uri}"), uri)


def test_a_server_gets_no_sentence_unless_that_is_asked_for(large_world, tmp_path, mmt_grid):
    fixed = TOY | {"fusion": "gated", "width": 32, "dropout": 0}
    sweep = Sweep(tmp_path, large_world, fixed=fixed)
    (trial,) = sweep.train_here()
    right, wrong = (trial.translations("test", images) for images in ("right", "wrong-1"))
    row, text = list(map(str.__eq__, right, wrong)).index(False), sweep.plan().experiment.texts
    example = [text["en-de"]["test"].source[row], text["en-de"]["test"].target[row], right[row]]
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]

    def uploaded(*more):
        server = ["--tracking-uri", f"http://127.0.0.1:{port}"]
        assert "behind" not in mmt_grid(*sweep.arguments, "--report-only", *server, *more).stdout
        files = [path for path in (tmp_path / "mlartifacts").rglob("*") if path.is_file()]
        assert {"report.html", "result.json", "results.csv"} <= {path.name for path in files}
        content = b"".join(path.read_bytes() for path in [*files, tmp_path / "served.db"])
        return [part.encode() in content for part in example]

    with mlflow_server(tmp_path, port):
        assert not any(uploaded()) and example[0] in sweep.page()
        assert all(uploaded("--share-text"))

        # A second results folder on the same server gets a run and a report of its own.
        sweep.uri = f"http://127.0.0.1:{port}"
        (ours,) = sweep.runs()
        copy = shutil.copytree(sweep.out, tmp_path / "theirs")
        mmt_grid("--space", "toy", "--out", copy, "--report-only", "--tracking-uri", sweep.uri)
        runs = {run.info.run_id: run for run in sweep.runs()}
        assert len(runs) == 2 and runs[ours.info.run_id].to_dictionary() == ours.to_dictionary()
        note = sweep.client().get_experiment_by_name("toy").tags[NOTE]
        (theirs,) = runs.keys() - {ours.info.run_id}
        assert re.findall(r"runs/(\w+)/artifacts", note) == [ours.info.run_id, theirs]
        assert all(sweep.client().list_artifacts(run, "report") for run in runs)


def test_the_view_is_rebuilt_whole_and_is_true_after_a_prune(world, tmp_path, mmt_grid):
    sweep = Sweep(tmp_path, world, products={"fusion": "gated"}, controls=["text_only"])
    kept, pruned = sweep.train_here()
    mmt_grid(*sweep.arguments)
    sweep.out = shutil.copytree(
        sweep.out, tmp_path / "copy", ignore=shutil.ignore_patterns("mlflow*")
    )
    sweep.uri = f"sqlite:///{sweep.out}/mlflow.db"

    def opened():
        bring_up_to_date(Store(sweep.out), sweep.uri)
        runs = by_trial(sweep)
        files = sweep.client().list_artifacts(runs[kept.id].info.run_id, "report")
        assert "report/report.html" in {file.path for file in files}
        return sweep.client().get_experiment_by_name("toy").tags[NOTE], runs[pruned.id]

    assert api.verdicts("toy", sweep.out)[0]["sentence"][:20] in opened()[0]
    shutil.rmtree(sweep.out / "mlflow-artifacts")
    assert "mmt translate" in opened()[1].data.tags[NOTE]
    api.prune(sweep.out, [pruned.id], yes=True)
    run = opened()[1]
    assert run.data.tags[NOTE] == notes.REMOVED and "model" not in run.data.tags
    assert run.info.status == "KILLED"

    mirror = Mirror(Store(sweep.out), sweep.uri)
    mirror.sync(sweep.plan().results())
    mirror.mark_running()
    assert sweep.client().get_experiment_by_name("toy").tags[NOTE].startswith(notes.RUNNING)
    assert notes.RUNNING not in opened()[0]


def test_only_the_first_filling_of_our_database_does_not_wait_for_the_disk(tmp_path):
    store = Store(tmp_path)
    uri = database.own_uri(store)
    engine = sqlalchemy.create_engine(uri)

    def waits():
        with engine.connect() as connection:
            return connection.exec_driver_sql("PRAGMA synchronous").scalar() > 0

    with sqlite_file.flushed_once_if_new(store, uri):
        assert not waits()
    assert waits()
    with sqlite_file.flushed_once_if_new(store, uri):
        assert waits()
