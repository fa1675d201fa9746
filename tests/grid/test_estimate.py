"""`--estimate` counts every trial that is left, and times them where they would train."""

import re
import shutil

import pytest

from grid.estimate import estimate_lines
from grid.launch import timing
from grid.launch.cluster import Cluster
from grid.launch.resources import Request
from mmt.errors import InputError
from mmt.objectives import stages_of
from mmt.trial.demands import ModelDemands
from mmt.trial.timing import Timing
from tests.planted_trainer import needs_its_image
from tests.sweeps import Sweep
from tests.toys import feature_file

HOUR = 3600


@pytest.fixture
def timed(monkeypatch):
    """Every stage takes an hour. The list receives the fusion of each trial that is timed."""
    fusions = []

    def time(demands, *_):
        fusions.append(demands._config.system.fusion)
        stages = len(stages_of(demands._config))
        return Timing([HOUR] * stages, 0, [0] * stages, 0, 0, False)

    monkeypatch.setattr(ModelDemands, "time", time)
    return fusions


def test_trials_that_wait_for_features_are_counted(own_world, tmp_path, timed):
    shutil.rmtree(feature_file(own_world, "train").parent)
    products = {"fusion": ["none", "gated"], "features": ["resnet", "noise"]}
    products |= {"objective": ["mle", "a2c"], "critic_epochs": 0}
    sweep = Sweep(tmp_path, own_world, products=products, seeds=[1, 2])
    told = "\n".join(estimate_lines(sweep.plan(), Request(device="cpu"), None))
    # Three systems and two seeds have an MLE stage each, and an A2C stage that starts from it.
    assert "12 trials to run" in told and "Together they take 12 hours" in told
    assert "4 trials whose features are not there yet" in told
    assert sorted(timed) == ["gated", "gated", "none", "none"]


def test_when_time_runs_out_the_other_kinds_are_scaled(world, tmp_path, timed, monkeypatch):
    monkeypatch.setattr(timing, "BUDGET_SECONDS", -1)
    sweep = Sweep(tmp_path, world, products={"max_updates": [10, 20, 40]})
    told = "\n".join(estimate_lines(sweep.plan(), Request(device="cpu"), None))
    assert len(timed) == 1 and "scaled the time of 2 trials" in told
    assert "Together they take 1.8 hours" in told  # a quarter, a half and a whole one


def test_trials_that_cannot_be_timed_are_not_said_to_take_no_time(world, tmp_path):
    sweep = Sweep(tmp_path, world, products={"trainer": str(needs_its_image(tmp_path))})
    with pytest.raises(InputError, match="There is no estimate"):
        estimate_lines(sweep.plan(), Request(device="cpu"), None)


def test_a_clusters_slots_are_its_workers_cards_or_cpus(monkeypatch):
    nodes = [{"memory": 1}, *[{"CPU": 8, "GPU": 1}] * 4]
    monkeypatch.setattr(Cluster, "nodes", lambda _: nodes)
    assert timing.slots(Cluster(Request(), "auto"), is_on_card=True) == 4
    assert timing.slots(Cluster(Request(device="cpu", cpus=3), "auto"), is_on_card=False) == 8


def test_a_card_gives_gpu_hours(world, tmp_path, timed, on_card, monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 1)
    sweep = Sweep(tmp_path, world, seeds=[1, 2, 3])
    with on_card():
        told = "\n".join(estimate_lines(sweep.plan(), Request(device="cuda"), None))
    assert re.search(r"3 trials to run: .* 3 GPU hours", told)
