"""The newer fusions against their equations, written out loop by loop."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from mmt.backbones.base import Memory
from mmt.backbones.transformer import sinusoids
from mmt.errors import InputError
from mmt.model.network import Model, Sizes
from mmt.resolve import resolve
from mmt.trial.data_folder import DataFolder
from mmt.trial.demo import CLASSES
from tests.toys import toy_trainer

ROWS = np.arange(6)


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def prepared(world, **settings):
    """A model in float64, a padded batch, and each of its sentences with its own image."""
    trainer, data = toy_trainer(world, **settings), DataFolder(world)
    model = trainer.learner.actor.double().eval()
    torch.manual_seed(0)
    for parameter in model.parameters():
        parameter += 0.1 * torch.randn_like(parameter)
    bank = data.features(trainer.translator.config).banks()["val"]
    return trainer, model, trainer.validation.batch(ROWS, 16), data.splits("en-de")["val"], bank


def attention(queries, keys, values, heads):
    parts = zip(*(each.chunk(heads, 1) for each in (queries, keys, values)), strict=True)
    return torch.cat([(q @ k.T / k.size(1) ** 0.5).softmax(1) @ v for q, k, v in parts], 1)


def test_gmnmt(world):
    trainer, model, batch, split, bank = prepared(world, fusion="gmnmt", layers=3, merges=20)
    found, codec, edges = model.encode(batch).memories[0].states, trainer.translator.codec, 0
    for row in ROWS:
        real, words = bank.parts["mask"][row], split.source[row].split()
        names = [CLASSES[label].split(", ") for label in bank.parts["labels"][row, real, 0]]
        tokens = [word for word in words for _ in codec.segmenter.split(word)] + ["the end"]
        x = model.backbone.embed(batch.source[row, : len(tokens)])
        x = x + sinusoids(0, len(x), x)
        o = model.fusion.project(torch.from_numpy(bank[ROWS][row, real]).double())
        for text, graph in zip(model.backbone.encoder, model.fusion.layers, strict=True):
            attended = attention(*text.attention.projection(x).chunk(3, 1), 2)
            cx = text.after_attention.norm(x + text.attention.output(attended))
            co = graph.after_attention.norm(o + attention(*graph.query_key(o).chunk(2, 1), o, 2))
            to_words, to_objects = torch.zeros_like(cx), torch.zeros_like(co)
            for t, j in np.ndindex(len(cx), len(co)):
                if tokens[t] in names[j]:
                    both, edges = torch.cat([cx[t], co[j]]), edges + 1
                    to_words[t] += graph.to_words(both).sigmoid() * co[j]
                    to_objects[j] += graph.to_objects(both).sigmoid() * cx[t]
            mx, mo = (
                graph.after_words.norm(cx + to_words),
                graph.after_objects.norm(co + to_objects),
            )
            x = text.after_feed_forward.norm(mx + text.contract(text.expand(mx).relu()))
            o = graph.after_feed_forward.norm(mo + graph.feed_forward(mo))
        torch.testing.assert_close(found[row, : len(x)], x)
    assert edges > 3 * 2 * len(ROWS)  # some words have several subwords


def routed(routing, values, context):
    def relevance(i, j):
        return torch.corrcoef(torch.stack([u[i], routing.compare(m[j])]))[0, 1].tanh()

    u, count = routing.project(values).relu(), routing.count
    m, b = [context] * count, torch.zeros(len(u), count).double()
    for _ in range(routing.rounds):
        for j, matrix in enumerate(routing.predict.weight.chunk(count)):
            c = b[:, j].softmax(0)
            v = sum((c[i] + relevance(i, j)) * (matrix @ u[i]) for i in range(len(u)))
            m[j] = m[j] * routing.update(v)
            for i in range(len(u)):
                b[i, j] += relevance(i, j) * (matrix @ u[i]).dot(v)
    return routing.output(torch.cat(m))


@pytest.mark.parametrize(("capsules", "rounds"), [(1, 2), (2, 3)])
def test_dccn(world, capsules, rounds):
    settings = {"layers": 2, "merges": 20, "capsules": capsules, "routing_rounds": rounds}
    trainer, model, batch, _, bank = prepared(world, fusion="dccn", **settings)
    fusion, codec, reader = (
        model.fusion,
        trainer.translator.codec,
        model.backbone.decoder[1].readers[0],
    )
    seen = {}
    reader.register_forward_pre_hook(lambda _, given: seen.update(given=given))
    reader.output.register_forward_pre_hook(lambda _, given: seen.update(mixed=given[0]))
    model.decode(model.encode(batch), batch.target)
    states, keys, values, bias = seen["given"][:4]
    heads = F.scaled_dot_product_attention(reader.query.heads(states)[0], keys, values, bias)

    def embedded(label):
        tokens = codec.encode_source(CLASSES[label].split(",")[0])[:-1]
        return model.backbone.embed(torch.tensor(tokens)).mean(0)

    for row, t in [(0, 0), (1, 3), (2, 5), (5, 1)]:
        pairs = zip(bank.parts["labels"][row], bank.parts["probabilities"][row], strict=True)
        words = [sum(float(p) * embedded(n) for n, p in zip(*e, strict=True)) for e in pairs]
        context, image = heads[row, :, t].flatten(), torch.from_numpy(bank[ROWS][row]).double()
        regions = routed(fusion.regions, image, context)
        objects = routed(fusion.objects, torch.stack([w for w in words if w.any()]), context)
        gate = fusion.gate(torch.cat([regions, objects])).sigmoid()
        torch.testing.assert_close(seen["mixed"][row, t], gate * regions + (1 - gate) * objects)


def test_image_token(world):
    _, model, batch, _, bank = prepared(world, fusion="image_token")
    fusion, found = model.fusion, model.encode(batch).memories[0].states
    for row in ROWS:
        words = model.backbone.embed(batch.source[row, model.real(batch.source[row])])
        image = fusion.project(torch.from_numpy(bank[ROWS][row]).double()).relu()
        states = torch.cat([fusion.norm(image)[None] + fusion.marker, words])[None]
        states[0, 1:] += sinusoids(0, len(words), words)
        states = model.backbone.encoder[0](states, states.new_zeros(1, 1, 1, states.size(1)))
        torch.testing.assert_close(found[row, : len(words)], states[0, 1:])


@pytest.mark.parametrize("backbone", ["transformer", "lstm"])
@pytest.mark.parametrize(("form", "length"), [("equal", 12), ("added", 1 / 3)])
def test_concat_mlp_changes_each_state_by_less_than_a_third(world, backbone, form, length):
    _, model, batch, _, _ = prepared(world, fusion="concat_mlp", backbone=backbone, mlp_form=form)
    found, fusion = model.encode(batch).memories[0].states, model.fusion
    for row in ROWS:
        source, image = batch.source[row, model.real(batch.source[row])], batch.inputs["image"][row]
        words = Memory(model.backbone.embed(source[None]), model.real(source[None]))
        for place, state in enumerate(model.backbone.encode(words).states[0]):
            joined = torch.cat([state, F.normalize(image.to(state), dim=0) * state.norm() * length])
            change = fusion.rest(fusion.first(joined))
            change = change / (1 + (3 * change.norm() / state.norm()) ** 2).sqrt()
            torch.testing.assert_close(found[row, place], state + change)
            assert 0 < (found[row, place] - state).norm() < state.norm() / 3


@pytest.mark.parametrize("backbone", ["transformer", "lstm"])
def test_concat_mlp_ignores_the_scale_of_the_features(world, backbone):
    _, model, batch, _, _ = prepared(world, fusion="concat_mlp", backbone=backbone)

    def states(image):
        return model.encode(batch._replace(inputs={"image": image})).memories[0].states

    image = batch.inputs["image"]
    assert states(8 * image).equal(states(image)) and not states(image.flip(0)).equal(states(image))


def test_gmnmt_has_the_parameters_of_its_recipe():
    with torch.device("meta"):
        model = Model(resolve({"fusion": "gmnmt"}), Sizes(9712, 9712, 2048))
    assert model.count_parameters() == 3_211_776


@pytest.mark.parametrize("fusion", ["gmnmt", "dccn"])
def test_the_lstm_is_refused_before_anything_is_read(fusion):
    with pytest.raises(InputError, match="cannot apply to backbone=lstm"):
        resolve({"backbone": "lstm", "fusion": fusion})
