"""What must hold for every fusion on every backbone."""

import re

import numpy as np
import pytest
import torch

from mmt.config import Decoding
from mmt.data.batching import shift_right
from mmt.data.vocabulary import PAD
from mmt.model.mixture import per_image
from mmt.store.folders import Store
from mmt.translation.likelihood import measure
from mmt.translation.translator import Translator
from mmt.trial.data_folder import DataFolder
from tests.toys import CPU, MAIN_SYSTEMS, SYSTEMS, slow_but_for, toy_trainer, toy_trial

pytestmark = pytest.mark.parametrize(("backbone", "fusion"), slow_but_for(MAIN_SYSTEMS, SYSTEMS))
GATED = {"gated", "doubly_attentive", "selective_attention", "uvr", "rmmt_static", "rmmt"}
GATED |= {"rmmt_max"}


@pytest.fixture
def trainer(world, bert, tmp_path_factory, backbone, fusion):
    retrievers = tmp_path_factory.getbasetemp() / "retrievers"
    settings = {"backbone": backbone, "fusion": fusion, "bert": bert, "objective": "a2c"}
    trainer = toy_trainer(world, retrievers, **settings)
    for network in (trainer.learner.actor, trainer.learner.helpers["critic"]):
        for matrix in (p for p in network.fusion.parameters() if p.ndim == 2 and not p.any()):
            torch.nn.init.normal_(matrix, std=0.1)  # as after its first update
    return trainer


def test_every_parameter_of_actor_and_critic_has_a_gradient(trainer, fusion):
    learner = trainer.learner
    batch = learner.examples.batch(np.arange(8))
    mask = batch.target != PAD
    learner.actor.loss(batch, mask, mask, 0.1)[0].backward()
    learner.helpers["critic"](batch).sum().backward()
    for network in (learner.actor, learner.helpers["critic"]):
        idle = [n for n, p in network.named_parameters() if p.grad is None or not p.grad.any()]
        if (
            fusion == "imagination" and network is learner.helpers["critic"]
        ):  # it has no auxiliary loss
            idle = [name for name in idle if "imagine" not in name]
        if fusion == "gmnmt":  # nothing reads the objects after the last layer
            idle = [name for name in idle if not re.search("_objects|feed_forward", name)]
        assert not idle


@torch.no_grad()
def test_stepwise_states_equal_teacher_forced_ones(trainer):
    model, batch = trainer.learner.actor.eval(), trainer.learner.examples.batch(np.arange(8))
    fused = model.encode(batch)
    decoder = model.decoder(fused)
    state, steps = decoder.start(fused.memories), []
    for tokens in per_image(shift_right(batch.target), fused.log_prior).unbind(1):
        output, state = decoder.step(tokens, state)
        steps.append(output)
    torch.testing.assert_close(torch.stack(steps, 1), model.decode(fused, batch.target))


def test_a_sentence_translates_the_same_alone_and_in_a_padded_batch(trainer):
    model, examples = trainer.learner.actor.double().eval(), trainer.validation
    together = model.translate(examples.batch(np.arange(6), multiple=16), Decoding(beam=3))
    for row, hypotheses in enumerate(together):
        (alone,) = model.translate(examples.batch(np.array([row])), Decoding(beam=3))
        assert [each.tokens for each in alone] == [each.tokens for each in hypotheses]


@torch.no_grad()
def test_a_value_ignores_its_own_and_later_tokens(trainer):
    critic, batch = (
        trainer.learner.helpers["critic"].eval(),
        trainer.learner.examples.batch(np.arange(4)),
    )
    changed = batch.target.clone()
    changed[:, 3:] = 5
    before, after = critic(batch), critic(batch._replace(target=changed))
    torch.testing.assert_close(before[:, :4], after[:, :4])
    assert not torch.equal(before[:, 4:], after[:, 4:])


def test_a_trial_runs_every_stage_and_its_model_can_move(world, bert, tmp_path, backbone, fusion):
    settings = {"backbone": backbone, "fusion": fusion, "bert": bert, "objective": "a2c"}
    result = toy_trial(world, tmp_path, critic_epochs=1, max_epochs=1, **settings)
    folder = Store(tmp_path).trial(result["id"])
    history = folder.history()
    assert [row["stage"] for row in history] == ["mle", "mle", "critic", "joint"]
    assert all(("gate_mean" in row) == (fusion in GATED) for row in history)
    assert history[2]["valid_nll"] == pytest.approx(history[1]["valid_nll"])  # the actor is fixed
    assert history[3]["valid_nll"] != history[2]["valid_nll"]

    translator = Translator.load(folder.model.rename(tmp_path / "moved"), CPU.device)
    data = DataFolder(world)
    test = data.splits("en-de")["test"]
    images = data.features(translator.config).banks()["test"] if translator.needs_images else None
    examples = translator.examples(test.source, test.target, images)
    stored = (folder.path / "hypotheses/test.txt").read_text().split("\n")[:-1]
    assert translator.best(examples) == stored
    assert measure(translator, examples).mean == pytest.approx(result["scores"]["test"]["nll"])
