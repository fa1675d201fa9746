"""Rewards against independent scorers, and the actor's gradient against enumeration."""

import math
import random
from itertools import product

import numpy as np
import pytest
import sacrebleu
import torch
from nltk.translate.bleu_score import brevity_penalty, modified_precision
from torch.nn import functional as F

from mmt.data.batching import Examples, shift_right
from mmt.data.vocabulary import END, PAD, Codec, Segmenter, Vocabulary
from mmt.errors import InputError
from mmt.model.network import Model, Sizes
from mmt.objectives.a2c import Critic, Joint, returns, token_scores
from mmt.objectives.base import Learner
from mmt.scoring.rewards import END_WORD, Reward
from mmt.speed.optimizer import Optimizer
from tests.toys import CPU, toy_config


def sentence_pairs():
    generator, words = random.Random(0), ["ein", "hund", "läuft", "im", "park", "."]
    for _ in range(200):
        yield [generator.choices(words, k=generator.randint(4, 12)) for _ in range(2)]


def smoothed_bleu(words, reference):
    precisions = [modified_precision([reference], words, n) for n in (1, 2, 3, 4)]
    logs = [math.log((each.numerator + 1) / (each.denominator + 1)) for each in precisions]
    return brevity_penalty(len(reference), len(words)) * math.exp(sum(logs) / 4)


def test_each_prefix_bleu_equals_one_from_nltk_counts():
    for words, reference in sentence_pairs():
        closed = [*words, END_WORD]
        scores = Reward("bleu").prefixes(closed, " ".join(reference))
        for length in range(4, len(closed) + 1):
            expected = smoothed_bleu(closed[:length], [*reference, END_WORD])
            assert scores[length] == pytest.approx(expected)


def test_each_prefix_chrf_equals_sacrebleus():
    for words, reference in sentence_pairs():
        scores = Reward("chrf").prefixes(words, " ".join(reference))
        for length in range(1, len(words) + 1):
            expected = sacrebleu.sentence_chrf(" ".join(words[:length]), [" ".join(reference)])
            assert 100 * scores[length] == pytest.approx(expected.score)


def test_rouge_l_and_weighted_sums():
    words, reference = ["a", "x", "c", "b", "d"], "a b c d"  # they share "a c d"
    assert Reward("rouge-l").prefixes(words, reference)[-1] == pytest.approx(2 * 3 / (5 + 4))
    parts = [Reward(name).prefixes(words, reference)[-1] for name in ("bleu", "chrf")]
    mixed = Reward("0.25*chrF + .75*BLEU")
    assert mixed.prefixes(words, reference)[-1] == pytest.approx(0.75 * parts[0] + 0.25 * parts[1])
    assert str(mixed) == "0.75*bleu+0.25*chrf"
    with pytest.raises(InputError, match="Did you mean 'bleu'"):
        Reward("blue")


def test_shapings_on_subwords():
    vocabulary = Vocabulary.count([["ein", "hu@@", "nd", "bellt"]])
    codec = Codec(Segmenter("#version: 0.2\nh u\n"), vocabulary, vocabulary)
    tokens = vocabulary.encode(["ein", "hu@@", "nd", "bellt"])
    scores = token_scores(tokens, "ein hund läuft", codec, Reward("bleu"))
    whole = Reward("bleu").mean(["ein hund bellt"], ["ein hund läuft"]) / 100
    assert scores[0] == scores[1] < scores[2]  # half a word earns nothing

    to_come = returns(scores, "shaped")
    earned = to_come - [*to_come[1:], 0]
    assert earned.sum() == pytest.approx(whole)
    assert earned.cumsum() == pytest.approx(scores)
    assert returns(scores, "terminal") == pytest.approx([whole] * 5)
    assert returns(scores, "prefix") == pytest.approx(scores)


@pytest.mark.parametrize("backbone", ["transformer", "lstm"])
@pytest.mark.parametrize("shaping", ["shaped", "terminal", "prefix"])
def test_the_expected_actor_gradient_is_that_of_the_expected_reward(backbone, shaping):
    """Every sample of up to three tokens goes through the real step, in place of a drawn one."""
    config = toy_config(backbone=backbone, objective="a2c", shaping=shaping, rollout_tokens=3)
    codec = Codec.learn(["a b"], ["b a"], 0, joint=False)
    sizes, stage = Sizes.of(codec, ()), Joint(config)
    actor, critic = Model(config, sizes).double().eval(), Critic(config, sizes).double().eval()
    torch.nn.init.normal_(critic.value.weight)  # a bad baseline must not bias the gradient
    examples = Examples([codec.encode_source("a b")], None, {}, CPU.device)
    learner, rows = Learner(actor, {"critic": critic}, codec, examples, ["b a"]), np.array([0])
    networks = {"actor": actor, "critic": critic}
    optimizers = {
        n: Optimizer(each, config.training, torch.float64) for n, each in networks.items()
    }
    gradient = optimizers["actor"].gradient()

    samples = {t[: t.index(END) + 1] if END in t else t for t in product(range(6), repeat=3)}
    estimate, expected_reward, total = torch.zeros_like(gradient), 0, 0
    for tokens in samples:
        padded = torch.tensor([[*tokens, PAD, PAD][:3]])
        actor.sample = lambda *_, padded=padded, n=len(tokens): (padded, torch.tensor([n]))  # noqa: B008
        rollout = stage.roll_out(learner, rows)
        gradient.zero_()
        stage.learn_from(rollout, learner, optimizers)

        target = torch.tensor([tokens])
        states = actor.backbone.decode(shift_right(target), actor.encode(rollout.batch).memories)
        logits = F.linear(states[0], *actor.backbone.output_layer())
        probability = (-F.cross_entropy(logits, target[0], reduction="sum")).exp()
        estimate += probability.item() * gradient / stage.divisor(examples, [rows])
        expected_reward += probability * rollout.rewards[0]
        total += probability.item()

    gradient.zero_()
    optimizers["actor"].accumulate(-expected_reward)
    assert total == pytest.approx(1)
    unbiased = (estimate - gradient).norm() < 1e-5 * gradient.norm()
    assert unbiased == (shaping != "prefix")  # P2's literal reading follows another objective
