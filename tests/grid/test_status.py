"""`--status`, `--estimate` and `--ui`, and a real failure's way to each place that shows it."""

import re
import socket

import pytest

from tests.sweeps import Sweep, finished, mlflow_server, wait_until
from tests.toys import toy_trial


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.mark.slow
def test_a_running_sweep_is_seen_from_outside_and_its_failure_everywhere(
    world, tmp_path, port, mmt, mmt_grid
):
    sweep = Sweep(tmp_path, world, products={"fusion": "unlucky.py", "mishap": ["raises", "waits"]})
    sweep.uri = f"http://127.0.0.1:{port}"
    with mlflow_server(tmp_path, port):
        driver = sweep.start("--tracking-uri", sweep.uri)
        try:
            assert any("failed: RuntimeError: CUDA out of memory" in x for x in driver.stderr)
            wait_until(lambda: sweep.steps("waits") == 5)
            status = mmt_grid("--space", "toy", "--out", sweep.out, "--status").stdout
            assert "0 of 2 trials done" in status and "mishap=waits seed=1: mle epoch 1" in status
            assert (
                "left" in status and "nothing to remove" in mmt("prune", "--out", sweep.out).stderr
            )
            wait_until(lambda: {r.info.status for r in sweep.runs()} == {"RUNNING", "FAILED"})
        finally:
            (tmp_path / "go").touch()
            assert finished(driver).returncode == 1
        (failed,) = [run for run in sweep.runs() if run.info.status == "FAILED"]
        # A server gets the error's type and place, but not its message, which may quote the corpus.
        note = failed.data.tags["mlflow.note.content"]
        assert "RuntimeError in before, at unlucky.py" in note and "CUDA out of memory" not in note
        assert any(sweep.client().list_artifacts(r.info.run_id, "report") for r in sweep.runs())
    assert "1 trial failed: RuntimeError: CUDA out of memory" in sweep.page()
    assert "Traceback" in mmt("show", failed.data.tags["trial"], "--out", sweep.out).stdout
    status = mmt_grid(*sweep.arguments, "--status").stdout
    assert "1 of 2 trials done, 1 failed" in status and "No sweep is running" in status


def test_an_estimate_counts_only_what_is_left_and_stores_nothing(world, tmp_path, mmt_grid):
    sweep = Sweep(tmp_path, world, seeds=[1, 2, 3])
    toy_trial(world, sweep.out, seed=2)
    before = set(sweep.out.rglob("*"))
    told = mmt_grid(*sweep.arguments, "--estimate").stdout
    assert re.match(r"2 trials to run: about [\d.]+ hours .* MB of disk", told)
    assert set(sweep.out.rglob("*")) == before


def test_the_ui_names_a_folder_without_results_and_a_port_in_use(world, tmp_path, mmt_grid):
    sweep = Sweep(tmp_path, world)
    assert "No space has been run" in mmt_grid("--ui", "--out", sweep.out).stderr
    mmt_grid(*sweep.arguments, "--report-only")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        told = mmt_grid("--ui", "--out", sweep.out, "--port", taken.getsockname()[1]).stderr
    assert "is taken" in told
