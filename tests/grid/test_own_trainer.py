"""A user's own trainer, from the command to the verdict."""

import signal
from pathlib import Path

import pytest

from mmt import api
from mmt.trial.demo import write_world
from tests.planted_trainer import gains_from_any_image, needs_its_image, write_script
from tests.sweeps import Sweep, finished, wait_until


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    sizes = {"train": 600, "val": 50, "test": 300}
    return write_world(tmp_path_factory.mktemp("world") / "data", sizes)


def test_only_a_trainer_that_needs_its_own_image_gains_from_it(data, tmp_path):
    sweep = Sweep(tmp_path, data)
    sweep.arguments[1] = "own-trainer"
    trainers = f"trainer={needs_its_image(tmp_path)},{gains_from_any_image(tmp_path)}"
    run = sweep.run("--set", trainers)
    assert run.returncode == 0, run.stderr

    verdicts = {
        Path(verdict["config"]["trainer"]).name: (verdict["gain"], verdict["dependence"])
        for verdict in api.verdicts("own-trainer", sweep.out)
    }
    assert verdicts == {
        "seeing.py": ("gains", "depends on the image"),
        "regularised.py": ("no_gain", "ignores the image"),
    }
    experiment = sweep.client().get_experiment_by_name("own-trainer")
    trials = len(list(sweep.out.glob("trials/*")))
    assert len(sweep.client().search_runs([experiment.experiment_id])) == trials >= 32
    assert f"{trials} cells, 0 to run" in sweep.run("--set", trainers).stderr


@pytest.mark.slow
def test_a_space_tunes_its_options_and_judges_it_on_a_contrastive_set(data, tmp_path):
    space = {"fixed": {"trainer": needs_its_image(tmp_path, writes_nll=False).name}}
    space |= {"tune": {"trainer.slips": [0.5, 0]}, "tuning": {"finalists": 1, "seeds": 1}}
    space |= {"controls": ["text_only", "shuffled"], "seeds": [1, 2, 3]}
    sweep = Sweep(tmp_path, data, **space, contrastive=str(data / "contrastive"))
    run = sweep.run("--metric", "contrastive")
    assert run.returncode == 0, run.stderr
    (verdict,) = api.verdicts("toy", sweep.out)
    assert verdict["config"]["trainer.slips"] == "0"
    assert (verdict["metric"], verdict["gain"]) == ("contrastive_accuracy", "gains")


@pytest.mark.slow
def test_stopping_the_grid_stops_the_trainer(data, tmp_path):
    write_script(tmp_path / "train.sh", '#!/bin/sh\nsleep 600 &\ntouch "$SWEEP/begun"\nwait')
    sweep = Sweep(tmp_path, data, fixed={"trainer": "train.sh"})
    process = sweep.start()
    wait_until((tmp_path / "begun").exists)
    process.send_signal(signal.SIGINT)
    finished(process)
    wait_until(lambda: not sweep.processes())
    assert not list(sweep.out.glob("trials/*/failure.json"))
