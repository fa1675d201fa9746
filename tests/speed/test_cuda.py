"""The CUDA path against the CPU's. `benchmarks/gpu.py` runs these too."""

import numpy as np
import pytest
import torch

from mmt.fusions import FUSIONS
from mmt.objectives import stages_of
from mmt.speed.hardware import prepare
from mmt.speed.optimizer import Optimizer
from mmt.speed.replay import Replayed
from mmt.translation.translator import Translator
from mmt.trial.results_folder import TrialFolder
from tests.toys import CPU, toy_trainer, toy_trial

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
    pytest.mark.parametrize("backbone", ["transformer", "lstm"]),
    pytest.mark.parametrize("fusion", FUSIONS),
]


def test_likelihood_training_matches_the_cpu(world, bert, tmp_path, backbone, fusion):
    """Three epochs, so that recorded graphs are replayed on other batches."""
    settings = {"backbone": backbone, "fusion": fusion, "bert": bert, "dropout": 0, "max_epochs": 3}
    settings |= {"batches_per_update": 2, "batch_sentences": 16}
    curves = []
    for name, hardware in {"cpu": CPU, "cuda": prepare("cuda", "float32")}.items():
        result = toy_trial(world, tmp_path / name, hardware, **settings)
        history = TrialFolder(tmp_path / name / "trials" / result["id"]).history()
        curves.append([*(row["valid_nll"] for row in history), result["scores"]["test"]["nll"]])
    assert curves[1] == pytest.approx(curves[0], abs=2e-3)
    assert curves[1][-2] < curves[1][0]


def test_actor_critic_gradients_match_the_cpu(world, bert, tmp_path, backbone, fusion):
    settings = {"backbone": backbone, "fusion": fusion, "bert": bert, "objective": "a2c"}
    rollout, outcomes = None, []
    for hardware in (CPU, prepare("cuda", "float32")):
        trainer = toy_trainer(world, tmp_path, hardware, **settings)
        config, learner = trainer.translator.config, trainer.learner
        joint = stages_of(config)[-1]
        networks = trainer.networks(joint)
        optimizers = {
            name: Optimizer(network.eval(), config.training, torch.float32)
            for name, network in networks.items()
        }
        rollout = rollout or joint.roll_out(learner, np.arange(16))
        moved = torch.utils._pytree.tree_map(lambda t, to=hardware.device: t.to(to), rollout)
        step = Replayed(lambda r, j=joint, le=learner, o=optimizers: j.learn_from(r, le, o))
        sums = step([(moved,)] * 3)
        outcomes.append([sums.cpu(), *(each.gradient().cpu() for each in optimizers.values())])
    torch.testing.assert_close(outcomes[1], outcomes[0], atol=2e-3, rtol=2e-3)


def test_a_whole_trial_runs_in_bf16(world, bert, tmp_path, backbone, fusion, capsys):
    settings = {"backbone": backbone, "fusion": fusion, "bert": bert, "objective": "a2c"}
    result = toy_trial(world, tmp_path, prepare("cuda", "bf16"), critic_epochs=1, **settings)
    assert result["status"] == "done"
    assert "without CUDA graphs" not in capsys.readouterr().err
    Translator.load(tmp_path / "trials" / result["id"], CPU.device)
