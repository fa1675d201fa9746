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
    with torch.enable_grad():  # a retriever is trained first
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
def test_a_former_concat_mlp_changes_a_state_by_under_a_third(world, backbone, form, length):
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


def encoded_alone(model, batch, row):
    """One sentence's (S, D) encoder states, with no padding."""
    source = batch.source[row, model.real(batch.source[row])][None]
    return model.backbone.encode(Memory(model.backbone.embed(source), model.real(source))).states[0]


def mlp(fusion, sentence, image):
    first, second, third = fusion.first, fusion.rest[1], fusion.rest[3]
    return third(second(first(torch.cat([sentence, image.double()])).relu()).relu())


def test_concat_mlp_gives_the_lstm_its_first_hidden_state_and_changes_nothing_else(world):
    _, model, batch, _, _ = prepared(world, fusion="concat_mlp", backbone="lstm")
    start = model.backbone.start(model.encode(batch).memories)
    for row in ROWS:
        states = encoded_alone(model, batch, row)
        half = states.size(1) // 2
        final = torch.cat([states[-1, :half], states[0, half:]])
        hidden = mlp(model.fusion, final, batch.inputs["image"][row])
        torch.testing.assert_close(start.running["hidden"][row], hidden)
        torch.testing.assert_close(start.running["cell"][row], final)
        torch.testing.assert_close(start.fixed["values 0"][row, 0, : len(states)], states)


def test_concat_mlp_gives_the_transformer_one_more_state_to_attend_to(world):
    _, model, batch, _, _ = prepared(world, fusion="concat_mlp")
    (memory,) = model.encode(batch).memories
    for row in ROWS:
        states = encoded_alone(model, batch, row)
        added = mlp(model.fusion, states.mean(0), batch.inputs["image"][row])
        attended = memory.states[row, memory.mask[row]]
        torch.testing.assert_close(attended, torch.cat([added[None], states]))


def test_rmmt_max_gates_the_largest_of_its_images_in_each_dimension(world, bert, tmp_path):
    settings = {"fusion": "rmmt_max", "bert": bert, "retrievers": tmp_path}
    trainer, model, batch, _, _ = prepared(world, **settings)
    fusion, found = model.fusion, model.encode(batch).memories[0].states
    pool = DataFolder(world).features(trainer.translator.config).banks()["train"].whole()
    for row in ROWS:
        retrieved = batch.inputs["retrieved"][row].tolist()
        assert len(set(retrieved)) == 3
        visual = torch.full_like(found[0, 0], -torch.inf)
        for image in retrieved:
            visual = visual.maximum(fusion.project(torch.from_numpy(pool[image]).double()))
        for place, state in enumerate(encoded_alone(model, batch, row)):
            gate = fusion.gate.linear(torch.cat([state, visual])).sigmoid()
            torch.testing.assert_close(found[row, place], state + gate * visual)


@pytest.mark.parametrize("key", ["image_dropout", "attention_dropout"])
def test_a_dropout_of_selective_attention_acts_in_training_and_keeps_the_mean(world, key):
    dropouts = {"image_dropout": 0, "attention_dropout": 0} | {key: 0.1}
    _, model, batch, _, _ = prepared(world, fusion="selective_attention", **dropouts)
    fusion, image = model.fusion, batch.inputs["image"][:1].double()
    text = encoded_alone(model, batch, 0)[None]
    attended = []
    fusion.output.register_forward_pre_hook(lambda _, given: attended.append(given[0][0]))

    def attend_once():
        fusion(Memory(text, torch.ones(text.shape[:2], dtype=torch.bool)), {"image": image})
        return attended[-1]

    keys, values = fusion.key_value(image[0]).chunk(2, dim=1)
    plain = attention(fusion.query(text[0]), keys, values, heads=1)
    torch.testing.assert_close(attend_once(), plain)

    fusion.train()
    draws = torch.stack([attend_once() for _ in range(400)])
    typical_error = (draws - plain).abs().mean()
    assert typical_error > 1e-3
    assert (draws.mean(0) - plain).abs().mean() < typical_error / 5


def test_gmnmt_has_the_parameters_of_its_recipe():
    with torch.device("meta"):
        model = Model(resolve({"fusion": "gmnmt"}), Sizes(9712, 9712, 2048))
    assert model.count_parameters() == 3_211_776


@pytest.mark.parametrize("fusion", ["gmnmt", "dccn"])
def test_the_lstm_is_refused_before_anything_is_read(fusion):
    with pytest.raises(InputError, match="cannot apply to backbone=lstm"):
        resolve({"backbone": "lstm", "fusion": fusion})
