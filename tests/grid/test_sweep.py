"""A space through real Ray into real MLflow, and the mirror's recovery."""

import json
import re
import shutil

import pytest

from tests.sweeps import Sweep
from tests.toys import documented, feature_file, text_file, toy_trial


def test_a_space_runs_once_and_waits_for_what_it_lacks(own_world, tmp_path, mmt_grid, mmt):
    feature_file(own_world, "train", "patches").unlink()
    fusion = documented("ImageToken", tmp_path)
    products = [
        {"fusion": "image_token.py", "image_tokens": [1, 2]},
        {"fusion": "gated", "objective": ["mle", "a2c"], "critic_epochs": [0, 1]},
        {"fusion": "doubly_attentive"},
    ]
    sweep = Sweep(tmp_path, own_world, products=products)
    done = sweep.run()
    assert done.returncode == 1 and done.stderr.count("1 cells are waiting: doubly_attentive") == 2
    assert "mlflow ui" in done.stdout and "runs?workflowType=machine_learning" in done.stdout
    rows = sweep.rows()
    assert [row["status"] for row in rows] == ["done"] * 5 + ["waiting"]
    assert rows[1]["parameters"] - rows[0]["parameters"] == 65 * 16
    assert len(list(sweep.out.glob("stages/*"))) == 2 + 1 + 3  # one MLE stage for all of gated

    settings = {"fusion": "gated", "objective": "a2c", "critic_epochs": 1}
    alone = toy_trial(own_world, tmp_path / "alone", **settings)
    assert (rows[4]["id"], rows[4]["test_nll"]) == (alone["id"], alone["scores"]["test"]["nll"])

    sweep.assert_mirrored()
    (run,) = [run for run in sweep.runs() if run.info.run_name == "gated mle seed=1"]
    assert run.info.status == "FINISHED" and run.data.params["weight_decay"] == "0.0"
    assert {
        "gate_mean",
        "train_loss",
        "test_bleu",
        "test_wrong_image_nll",
    } <= run.data.metrics.keys()
    artifacts = {each.path for each in sweep.client().list_artifacts(run.info.run_id)}
    assert {"config.json", "hypotheses"} <= artifacts

    before = {path: path.stat().st_mtime_ns for path in sweep.out.glob("trials/**/*")}
    assert "0 to run" in mmt_grid(*sweep.arguments).stderr
    assert before == {path: path.stat().st_mtime_ns for path in sweep.out.glob("trials/**/*")}
    sweep.assert_mirrored()

    fusion.write_text(fusion.read_text().replace("[tokens,", "[2 * tokens,"))
    listed = mmt_grid(*sweep.arguments, "--dry-run").stdout
    assert re.findall("pending|done", listed) == ["pending"] * 2 + ["done"] * 3

    trial = sweep.out / "trials" / rows[0]["id"]
    arguments = ["translate", trial, "--input", text_file(own_world, "test", "en")]
    arguments += ["--features", feature_file(own_world, "test")]
    assert "pass --trust-code" in mmt(*arguments).stderr
    assert mmt(*arguments, "--trust-code").stdout == (trial / "hypotheses/test.txt").read_text()


@pytest.fixture
def stored(own_world, tmp_path, mmt_grid):
    """A finished and mirrored space."""
    sweep = Sweep(tmp_path, own_world, seeds=[1, 2])
    for seed in (1, 2):
        toy_trial(own_world, sweep.out, seed=seed)
    assert mmt_grid(*sweep.arguments).returncode == 0
    return sweep


def test_a_deleted_run_experiment_or_database_is_rebuilt(stored, mmt_grid):
    stored.client().delete_run(stored.runs()[0].info.run_id)
    mmt_grid(*stored.arguments)
    stored.assert_mirrored()

    stored.client().delete_experiment(stored.runs()[0].info.experiment_id)
    mmt_grid(*stored.arguments)
    stored.assert_mirrored()

    (stored.out / "mlflow.db").unlink()
    shutil.rmtree(stored.out / "mlflow-artifacts")
    assert stored.run().returncode == 0  # this process would still hold the old file open
    stored.uri = f"sqlite:///{shutil.copy(stored.out / 'mlflow.db', stored.folder / 'copy.db')}"
    stored.assert_mirrored()


def test_changed_data_or_code_is_never_passed_off(stored, mmt_grid):
    assert "different code" not in mmt_grid(*stored.arguments).stdout
    path = stored.out / "trials" / stored.rows()[0]["id"] / "provenance.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"source": "older"}))
    path.with_name("made-by.json").unlink()
    assert "seeds ran on different code" in mmt_grid(*stored.arguments, "--report-only").stdout
    assert mmt_grid(*stored.arguments).returncode == 2
    reused = mmt_grid(*stored.arguments, "--reuse")
    assert reused.returncode == 0 and "different code" not in reused.stdout

    path.write_text(json.dumps(json.loads(path.read_text()) | {"precision": "bf16"}))
    assert "mixes precisions: bf16, float32" in mmt_grid(*stored.arguments).stdout

    text = text_file(stored.data, "train", "de")
    text.write_text(text.read_text().replace("rot", "gelb"))
    assert "0 of 2" in mmt_grid(*stored.arguments, "--report-only").stdout
    assert [row["status"] for row in stored.rows()] == ["pending", "pending"]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_a_local_run_keeps_to_loopback(world, tmp_path):
    sweep, trace = Sweep(tmp_path, world), tmp_path / "trace"
    calls = "trace=connect,bind,sendto,sendmsg,sendmmsg"
    done = sweep.run(prefix=["strace", "-f", "-qq", "--seccomp-bpf", "-e", calls, "-o", trace])
    addresses = set(re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', trace.read_text()))
    assert done.returncode == 0 and addresses
    assert addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
