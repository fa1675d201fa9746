"""What may happen to a sweep. A lost node is in ray_up/, and a full disk in test_training.py."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

from grid.launch.scheduler import RETRIES
from tests.sweeps import Sweep, finished, mlflow_server, wait_until
from tests.toys import ROOT

STEPS, EPOCH = 6, 3  # of a toy trial


def unlucky(folder, world, *mishaps):
    return Sweep(folder, world, products={"fusion": "unlucky.py", "mishap": list(mishaps)})


def test_a_killed_worker_is_retried_and_a_failing_trial_stops_no_other(world, tmp_path):
    sweep = unlucky(tmp_path, world, "dies_once", "none", "raises")
    done = sweep.run()
    assert done.returncode == 1 and "failed: RuntimeError: CUDA out of memory" in done.stderr
    assert sweep.steps("raises") == 1 + RETRIES
    assert STEPS < sweep.steps("dies_once") <= STEPS + EPOCH
    sweep.assert_undisturbed(sweep.rows()[:2])
    sweep.assert_mirrored()
    (failed,) = [run for run in sweep.runs() if run.info.status == "FAILED"]
    assert "out of memory" in failed.data.tags["cause"]


@pytest.mark.slow
def test_a_trial_that_always_dies_is_given_up(world, tmp_path):
    sweep = unlucky(tmp_path, world, "none", "dies")
    done = sweep.run()
    assert done.returncode == 1 and "lack of memory" in done.stderr
    assert sweep.steps("dies") == 1 + RETRIES
    sweep.assert_undisturbed(sweep.rows()[:1])
    sweep.assert_mirrored()


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.slow
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_a_stopped_driver_leaves_nothing_running_and_resumes(world, tmp_path, name):
    sweep = unlucky(tmp_path, world, "waits")
    driver = sweep.start(prefix=["env", "--default-signal=INT"])
    wait_until(lambda: sweep.steps("waits") == 5)
    started = psutil.Process(driver.pid).children(recursive=True)
    assert any("ray::Dashboard" in each.name() for each in started)
    driver.send_signal(getattr(signal, name))
    done = finished(driver)
    assert done.returncode and (name == "SIGKILL" or "Run the same command again" in done.stderr)
    wait_until(lambda: not any(map(is_alive, started)), seconds=30)
    assert sweep.run().returncode == 0 and sweep.steps("waits") <= STEPS + EPOCH
    sweep.assert_undisturbed()
    sweep.assert_mirrored()


@pytest.mark.slow
def test_a_start_of_ray_that_times_out_is_tried_again(world, tmp_path):
    sweep = Sweep(tmp_path, world)
    driver, stalled = sweep.start(), None
    while stalled is None and driver.poll() is None:
        with suppress(psutil.Error):
            children = psutil.Process(driver.pid).children()
            stalled = next((each for each in children if each.name() == "raylet"), None)
        time.sleep(0.05)
    stalled.suspend()
    assert any("perhaps because the machine is busy" in line for line in driver.stderr)
    assert not stalled.is_running()
    assert finished(driver).returncode == 0


@pytest.mark.slow
def test_two_drivers_share_a_results_folder(world, tmp_path):
    sweep = unlucky(tmp_path, world, "waits", "none", "other")
    drivers = [sweep.start(), sweep.start()]
    wait_until(lambda: len(list(sweep.out.glob("launches/*/tune"))) == 2 and sweep.steps("other"))
    (tmp_path / "go").touch()
    assert [finished(driver).returncode for driver in drivers] == [0, 0]
    assert [sweep.steps(each) for each in ("waits", "none", "other")] == [STEPS] * 3
    sweep.assert_undisturbed()
    sweep.assert_mirrored()


@pytest.mark.slow
def test_the_mirror_catches_up_with_a_server_that_comes_and_goes(world, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    sweep = unlucky(tmp_path, world, "waits", "none")
    sweep.uri = f"http://127.0.0.1:{port}"
    driver = sweep.start("--tracking-uri", sweep.uri)
    wait_until(lambda: sweep.steps("waits") == 5 and sweep.steps("none") == STEPS)
    with mlflow_server(tmp_path, port):
        wait_until(lambda: sweep.client().get_experiment_by_name("toy"))
        wait_until(lambda: sum("valid_nll" in run.data.metrics for run in sweep.runs()) == 2)
    (tmp_path / "go").touch()
    done = finished(driver)
    assert done.returncode == 0 and "MLflow is behind" in done.stdout
    sweep.assert_undisturbed()
    with mlflow_server(tmp_path, port):
        assert sweep.uri in sweep.run("--tracking-uri", sweep.uri).stdout
        sweep.assert_mirrored()


@pytest.mark.slow
def test_the_slurm_recipe_requeues_itself_and_resumes(world, tmp_path):
    """Slurm's part is played by a signal, and by an `scontrol` that takes notes."""
    sweep, scratch = unlucky(tmp_path, world, "waits"), tmp_path / ("long" * 30)
    scratch.mkdir()
    (tmp_path / "scontrol").write_text(f'#!/bin/sh\necho "$@" > "{tmp_path}/asked"\n')
    (tmp_path / "scontrol").chmod(0o755)
    path = os.pathsep.join([str(tmp_path), sys.prefix + "/bin", os.environ["PATH"]])
    job = {"PATH": path, "TMPDIR": str(scratch), "SLURM_JOB_ID": "7", "SLURM_CPUS_PER_TASK": "1"}

    def submit():
        command = ["bash", ROOT / "grid/cluster/slurm.sbatch", *sweep.arguments]
        return subprocess.Popen(command, env=os.environ | job, stderr=subprocess.PIPE, text=True)

    first = submit()
    wait_until(lambda: sweep.steps("waits") == 5)
    first.send_signal(signal.SIGUSR1)
    finished(first)
    assert (tmp_path / "asked").read_text() == "requeue 7\n"
    assert finished(submit()).returncode == 0
    sweep.assert_undisturbed()
    assert not list(sweep.out.glob("mlflow.db")) and not list(sweep.out.glob("locks/trials*"))
