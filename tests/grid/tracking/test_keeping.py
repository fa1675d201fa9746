"""MLflow keeps what a user typed, shows every verdict, and a server gets nothing private."""

import base64
import getpass
import json
import re
import socket
import sqlite3
from contextlib import closing
from pathlib import Path
from traceback import format_exc

import pytest
import sqlalchemy
from alembic import command

from grid.launch.offline import import_mlflow
from grid.report.audience import Audience
from grid.space import Space
from grid.summary import summarize
from grid.sweep import record_with_data
from grid.tracking import Mirror, schema, verdicts
from grid.tracking.notes import NOTE
from grid.tracking.ui import bring_up_to_date
from mmt.store.folders import Store
from tests.planted import cheaply, plant
from tests.sweeps import Sweep, mlflow_server
from tests.toys import TOY, documented

SENTENCE = "Der Patient Maier hat Fieber."


@pytest.fixture(autouse=True)
def without_curves(monkeypatch):
    monkeypatch.setattr("grid.report.charts.line_charts", lambda _: [])
    monkeypatch.setattr("tests.planted.EPOCHS", 2)
    with cheaply():
        yield


def planted(sweep, started="2020-01-01"):
    plan = sweep.plan()
    for cell in plan.cells:
        plant(cell, cell.settings.get("features") == "resnet", 1)
        cell.folder.write("config", {"config": cell.settings, "system": plan.trials[cell].facts})
        data = {"val": {"text": "0" * 16}}
        origin = {"started": started, "corpus": str(sweep.data), "data": data}
        cell.folder.write("provenance", origin)
    return plan


def shown(plan, uri=None, shares_text=False):
    mirror = Mirror(plan.store, uri, shares_text)
    summarize(record_with_data(plan), mirror)
    assert mirror.fault is None


def test_names_and_notes_outlive_a_rerun_and_a_renamed_experiment(world, tmp_path):
    sweep = Sweep(tmp_path, world, metrics=[])
    shown(planted(sweep))
    client, (first,) = sweep.client(), sweep.runs()
    client.update_run(first.info.run_id, name="for the paper")
    client.set_tag(first.info.run_id, NOTE, f"{first.data.tags[NOTE]}\n\nAsk Ana.")
    client.set_tag(first.info.run_id, "verdict", "keep")
    client.rename_experiment(first.info.experiment_id, "Chapter 3")

    shown(planted(sweep, started="2021-01-01"))
    bring_up_to_date(Store(sweep.out), sweep.uri)
    assert {each.name for each in client.search_experiments()} == {"Default", "Chapter 3"}
    (run,) = client.search_runs([first.info.experiment_id])
    assert run.info.run_id != first.info.run_id and run.info.run_name == "for the paper"
    assert run.data.tags[NOTE].endswith("Ask Ana.") and run.data.tags[NOTE].count("It took") == 1
    assert run.data.tags["verdict"] == "keep"
    assert run.info.artifact_uri.startswith((sweep.out / "mlflow-artifacts/toy").as_uri())
    assert {"result.json", "report"} <= {f.path for f in client.list_artifacts(run.info.run_id)}


def test_each_verdict_and_its_answer_on_regularisation_are_shown(world, tmp_path):
    space = {"products": {"fusion": ["gated", "concat_mlp"]}, "controls": ["text_only", "noise"]}
    sweep = Sweep(tmp_path, world, seeds=[1, 2], metrics=[], answer_regularization=True, **space)
    shown(planted(sweep))
    stored = json.loads((sweep.out / "spaces/toy/verdicts.json").read_text())
    note = sweep.client().get_experiment_by_name("toy").tags[NOTE].replace("\\", "")
    tags = {run.data.tags["trial"]: run.data.tags for run in sweep.runs()}
    assert len(stored) == 2 and sum("verdict.gain" in each for each in tags.values()) == 4
    for verdict in stored:
        assert verdict["sentence"] in note and verdict["regularization"] in note
        assert tags[verdict["trials"][0]]["verdict.sentence"] == verdict["sentence"]

    many = [stored[0] | {"system": f"model {n}", "sentence": "long " * 200} for n in range(12)]
    lines = verdicts.description_lines(many, Space(name="s", answer_regularization=True))
    assert len("\n\n".join(lines)) < verdicts.ROOM
    assert all(sum(line.startswith(f"model {n}:") for line in lines) == 2 for n in range(12))


@pytest.mark.parametrize("age", ["older", "newer"])
def test_a_database_of_another_mlflow_is_converted_with_its_notes(world, tmp_path, age):
    sweep = Sweep(tmp_path, world, metrics=[])
    plan, path = planted(sweep), sweep.out / "mlflow.db"
    migrations = schema._migrations()
    engine = sqlalchemy.create_engine(f"sqlite:///{path}")
    migrations.InitialBase.metadata.create_all(engine)
    revision = schema.known_revisions()[3 if age == "older" else 0]
    command.upgrade(migrations._get_alembic_config(str(engine.url)), revision)
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(
            "INSERT INTO experiments (experiment_id, name, lifecycle_stage, artifact_location) "
            "VALUES (7, 'toy', 'active', ?)",
            [(sweep.out / "mlflow-artifacts/toy").as_uri()],
        )
        database.execute("INSERT INTO experiment_tags VALUES (?, 'Ask Ana.', 7)", [NOTE])
        if age == "newer":
            database.execute("ALTER TABLE experiments ADD COLUMN to_come TEXT")
            database.execute("UPDATE alembic_version SET version_num = 'to_come'")

    shown(plan)
    assert sweep.client().get_experiment("7").tags[NOTE].endswith("Ask Ana.")
    assert len(sweep.runs()) == 1 and len(list(sweep.out.glob("set-aside/*mlflow.db"))) == 1


def test_a_dead_server_is_named(world, tmp_path, mmt_grid):
    sweep = Sweep(tmp_path, world, metrics=[])
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        server = ["--tracking-uri", f"http://127.0.0.1:{closed.getsockname()[1]}"]
        assert "does not answer" in mmt_grid(*sweep.arguments, "--report-only", *server).stdout
        assert "does not answer" in mmt_grid("--ui", *server).stderr


def failure():
    try:
        try:
            raise KeyError(SENTENCE)
        except KeyError as error:
            raise ValueError(f"Cannot read\n{SENTENCE}") from error
    except ValueError as error:
        return {"cause": f"ValueError: {error}", "traceback": format_exc()}


def test_a_server_gets_no_path_no_login_and_no_error_message(own_world, tmp_path, monkeypatch):
    monkeypatch.setattr(getpass, "getuser", lambda: "ana_lee")
    home = tmp_path / "ana lee's"
    home.mkdir()
    fusion = documented("ImageToken", home)
    for name in ("a", "b"):
        (home / f"{name}.txt").write_text(name)
    products = {"fusion": fusion.name, "mask": ["words:a.txt", "words:b.txt"]}
    sweep = Sweep(home, own_world, fixed=TOY, products=products, controls=["text_only"], metrics=[])
    plan = planted(sweep)
    warned, *_, failed = (cell.folder for cell in plan.cells)
    warned.write("result", warned.result() | {"warnings": [f"A reply was {SENTENCE}"]})
    failed.remove("result")
    failed.write("failure", failure())
    server = Path.cwd()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    uri = f"http://127.0.0.1:{port}"

    def received():
        files = [*server.glob("mlartifacts/**/*.*"), server / "served.db"]
        text = b"".join(path.read_bytes() for path in files)
        downloads = re.findall(rb"base64,([\w+/=]+)", text)
        return b"".join([text, *map(base64.b64decode, downloads)]).decode(errors="replace")

    with mlflow_server(server, port):
        for shares_text in (False, True):
            shown(plan, uri, shares_text)
            text = received().replace("\\", "").replace("allowbreak{}", "")
            assert (SENTENCE in text) == shares_text and "image_token.py" in text
            assert not re.findall(f".{{40}}(?:ana.lee|{tmp_path.name}).{{40}}", text)
            if not shares_text:
                runs = import_mlflow().MlflowClient(uri).search_runs(["1"], "status = 'FAILED'")
                cause = runs[0].data.tags["cause"]
                assert re.fullmatch(r"ValueError in failure, at test_keeping.py:\d+", cause)


def test_only_paths_are_shortened():
    audience = Audience(gets_paths=False, folders=(Path("/srv/my data"),))
    kept = "and/or 1/2 http://host/v1/chat hf:google/t5 </b> tables/a.csv"
    assert audience.text(kept) == kept
    paths = "hf:/opt/ana/t5, '/srv/my data' and /srv/my data/val.en"
    assert audience.text(paths) == "hf:.../t5, '.../my data' and .../val.en"
