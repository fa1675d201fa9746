"""A standing cluster whose workers come and go. The tests play its autoscaler."""

import json
import os

import pytest

from grid.launch.offline import import_ray
from tests.sweeps import Sweep, finished, wait_until
from tests.toys import ROOT

pytestmark = pytest.mark.slow
SMALL = {"object_store_memory": 2**27, "num_cpus": 1, "num_gpus": 0}
# With no retry to spare, only a forgiven loss lets a trial finish.
NO_RETRIES = """
from grid import cli
from grid.launch import scheduler
scheduler.RETRIES = 0
cli.main()
"""


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """A head that trains nothing, and has been promised workers."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("RAY_AUTH_TOKEN", "made-up")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    kinds = {"worker": {"resources": {"CPU": 1, "GPU": 1}, "max_workers": 1}}
    promise = {"max_workers": 1, "available_node_types": kinds}
    (tmp_path / "ray_bootstrap_config.yaml").write_text(json.dumps(promise))
    import_ray(local=True)
    from ray.cluster_utils import Cluster

    made = Cluster(True, head_node_args=SMALL | {"num_cpus": 0, "include_dashboard": False})
    yield made
    made.shutdown()


def says(driver, words):
    return any(words in line for line in driver.stderr)


def test_a_wait_says_why_and_a_lost_worker_costs_no_retry(cluster, world, tmp_path):
    sweep = Sweep(tmp_path, world, products={"fusion": "unlucky.py", "mishap": "waits"})
    driver = sweep.start("--address", cluster.address, "--device=cpu", program=["-c", NO_RETRIES])
    try:
        assert says(driver, "with 1 CPU. None is starting yet")
        worker = cluster.add_node(**SMALL)
        wait_until(lambda: sweep.steps("waits") == 5)
        cluster.remove_node(worker, allow_graceful=False)
        cluster.add_node(**SMALL)
        assert finished(driver).returncode == 0 and sweep.steps("waits") == 8
    finally:
        driver.kill()


def test_a_workers_unusable_card_is_named_before_any_trial(cluster, world, tmp_path, monkeypatch):
    sweep = Sweep(tmp_path, world)
    driver = sweep.start("--address", cluster.address)
    try:
        assert says(driver, "Waiting for workers to join the cluster, with 1 GPU")
        (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'Tesla K80, 470.1'\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
        cluster.add_node(**SMALL | {"num_gpus": 1})
        assert says(driver, "On the first worker: This machine has a GPU, Tesla K80")
        assert finished(driver).returncode == 2
    finally:
        driver.kill()
    again = sweep.run("--address", cluster.address)
    assert "On the worker" in again.stderr and not list(sweep.out.glob("trials/*"))


def test_an_estimate_is_timed_on_a_worker_and_counts_its_slots(cluster, world, tmp_path):
    sweep = Sweep(tmp_path, world, seeds=[1, 2, 3])
    driver = sweep.start("--estimate", "--address", cluster.address, "--device=cpu")
    try:
        assert says(driver, "with 1 CPU")  # the head has none, so nothing can be timed yet
        cluster.add_node(**SMALL | {"num_cpus": 3})
        done = finished(driver)
    finally:
        driver.kill()
    assert done.returncode == 0 and done.stdout.startswith("3 trials to run")
    assert "3 at a time on the workers' CPU" in done.stdout
