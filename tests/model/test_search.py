"""Search, sampling and the mixture over images, against enumeration on a toy vocabulary."""

from collections import Counter
from itertools import product

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from mmt.backbones.base import Memory
from mmt.config import Decoding
from mmt.data.batching import Batch, shift_right
from mmt.data.vocabulary import END, PAD
from mmt.model.network import Model, Sizes
from mmt.retrieval.dense import Retriever, Towers
from mmt.retrieval.pool import Pool
from tests.toys import toy_config

WORDS, IMAGES, FEATURES = 6, 5, 4
SOURCE = torch.tensor([[4, 5, 3, END]])


def toy_model(**settings):
    config = toy_config(dropout=0, **settings)
    model = Model(config, Sizes(WORDS, WORDS, FEATURES))
    if config.system.fusion == "rmmt":
        images = np.random.default_rng(0).standard_normal((IMAGES, FEATURES))
        retriever = Retriever(None, Towers(config.fusion, FEATURES), images)
        model.fusion.use_pool(Pool([], np.arange(IMAGES), 3 * images, retriever))
    return model.double().eval()


def toy_batch(target):
    sentence = torch.linspace(-2, 2, 16, dtype=torch.float64)[None]
    return Batch(SOURCE, torch.tensor([target]), {"sentence": sentence})


def log_probability(backbone, memory, target):
    states = backbone.decode(shift_right(target), [memory])
    logits = F.linear(states, *backbone.output_layer())
    return -F.cross_entropy(logits[0], target[0], reduction="sum")


def joint(model, batch):
    """log p(z | x) and log p(y | x, z) of each retrieved image, one image at a time."""
    backbone, fusion, mask = model.backbone, model.fusion, batch.source != PAD
    text = backbone.encode(Memory(backbone.embed(batch.source), mask))
    if not hasattr(fusion, "towers"):
        return torch.zeros(1), log_probability(backbone, text, batch.target)[None]
    query = fusion.towers.text(batch.inputs["sentence"][0])
    best = (fusion.towers.image(fusion.ranked) @ query).topk(3)
    visuals = fusion.project(fusion.delivered[best.indices])
    memories = [Memory(fusion.gate(text.states, each[None, None]), mask) for each in visuals]
    likelihoods = [log_probability(backbone, memory, batch.target) for memory in memories]
    return best.values.log_softmax(0), torch.stack(likelihoods)


def marginal(model, target):
    return sum(joint(model, toy_batch(target))).logsumexp(0).item()


@pytest.mark.parametrize("fusion", ["none", "rmmt"])
@pytest.mark.parametrize("backbone", ["transformer", "lstm"])
def test_a_wide_beam_equals_exhaustive_search(backbone, fusion):
    model = toy_model(backbone=backbone, fusion=fusion)
    sentences = [[*words, END] for n in (1, 2, 3) for words in product([3, 4, 5], repeat=n)]
    scores = {tuple(target): marginal(model, target) / len(target) for target in sentences}
    decoding = Decoding(beam=200, output_ratio=0, output_margin=3)
    (found,) = model.translate(toy_batch([END]), decoding)
    assert {tuple(each.tokens): each.score(1) for each in found} == pytest.approx(scores)
    assert tuple(found[0].tokens) == max(scores, key=scores.get)


@pytest.mark.parametrize("backbone", ["transformer", "lstm"])
def test_a_beam_of_one_is_greedy(backbone):
    model, words = toy_model(backbone=backbone), []
    memories = model.encode(toy_batch([END])).memories
    while len(words) < 8 and END not in words:
        states = model.backbone.decode(torch.tensor([[END, *words]]), memories)
        logits = F.linear(states[0, -1], *model.backbone.output_layer())
        first = END if words else END + 1
        words.append(first + int(logits[first:].argmax()))
    (found,) = model.translate(toy_batch([END]), Decoding(beam=1, output_margin=2))
    assert found[0].tokens[: len(words)] == words


@pytest.mark.parametrize("fusion", ["none", "rmmt"])
def test_samples_follow_the_model(fusion):
    model, batch, count = toy_model(fusion=fusion), toy_batch([END]), 20_000
    inputs = {"sentence": batch.inputs["sentence"].expand(count, -1)}
    samples, lengths = model.sample(Batch(SOURCE.expand(count, -1), batch.target, inputs), 2)
    drawn = Counter(tuple(row[:n]) for row, n in zip(samples.tolist(), lengths, strict=True))
    assert len(drawn) > 10
    for target, times in drawn.items():
        assert times / count == pytest.approx(np.exp(marginal(model, list(target))), abs=0.012)


def test_rmmt_loss_is_equation_4_and_its_retriever_gradient_equation_8():
    model, batch = toy_model(fusion="rmmt"), toy_batch([5, 3, 3, 4, END])
    mask, towers = batch.target != PAD, list(model.fusion.towers.parameters())
    loss, _ = model.loss(batch, mask, mask)
    log_prior, likelihoods = joint(model, batch)
    evidence = (log_prior.exp() * likelihoods.exp()).sum()
    assert loss.item() == pytest.approx(-evidence.log().item())

    # The sum over z of r(z) times the gradient of the score f(x, z). That of log p(z | x) differs
    # from it by a term that is the same for every z, and the r(z) sum to zero.
    rewards = ((likelihoods.exp() / evidence - 1) * log_prior.exp()).detach()
    expected = torch.autograd.grad((rewards * log_prior).sum(), towers)
    assert all(each.abs().max() > 1e-4 for each in expected)
    torch.testing.assert_close(torch.autograd.grad(-loss, towers), expected)
