"""What a user's fusion is offered: layer hooks, words, losses, rates, frozen parts and data."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

from mmt import api
from mmt.config import Decoding, Training
from mmt.errors import InputError
from mmt.objectives import stages_of
from mmt.speed import pieces
from mmt.speed.hardware import Hardware
from mmt.speed.optimizer import Optimizer
from tests.toys import CPU, documented, history_of, plug_in, toy_trainer, toy_trial

BF16 = Hardware(torch.device("cpu"), "bf16")
IN_LAYERS = """
from mmt.fusions.{0} import {1}
class Mine({1}):
    def in_encoder_layer(self, layer, states, mask, inputs):
        self.seen.append(("encoder", layer))
        return states * 1.5

    def in_decoder_layer(self, layer, states, inputs):
        self.seen.append(("decoder", layer))
        (own,) = inputs.values()
        return states + 3 * own[:, None, : states.size(2)]
    seen = []
"""


@pytest.mark.parametrize("base", [("gated", "Gated"), ("rmmt", "Rmmt")], ids=["own", "mixture"])
@pytest.mark.parametrize(("backbone", "layers"), [("transformer", 2), ("lstm", 1)])
def test_a_decoder_hook_keeps_each_sentences_image_through_a_search(
    world, bert, tmp_path, backbone, layers, base
):
    """Each hypothesis must have the probability that teacher forcing gives it, alone."""
    settings = {"fusion": plug_in(tmp_path, IN_LAYERS.format(*base)), "backbone": backbone}
    trainer = toy_trainer(world, tmp_path, **settings, layers=2, bert=bert, retrieved=1)
    model, examples = trainer.learner.actor.double().eval(), trainer.validation
    found = model.translate(examples.batch(np.arange(6)), Decoding(beam=3, output_margin=1))
    assert len({len(hypotheses[0].tokens) for hypotheses in found}) > 1  # some leave early
    for row, hypotheses in enumerate(found):
        for tokens, log_probability in hypotheses:
            model.fusion.seen.clear()
            fused, target = model.encode(examples.batch(np.array([row]))), torch.tensor([tokens])
            nll = model.losses(fused, target, target >= 0).nll.sum()
            assert nll.item() == pytest.approx(-log_probability)
    assert set(model.fusion.seen) == {(s, n) for s in ("encoder", "decoder") for n in range(layers)}
    assert len(model.sample(examples.batch(np.arange(6)), 40)[0]) == 6


def test_a_hook_that_a_backbone_lacks_is_refused(world, tmp_path):
    settings = {"fusion": documented("Film", tmp_path), "backbone": documented("Bag", tmp_path)}
    with pytest.raises(InputError, match="in_encoder_layer would never run"):
        toy_trainer(world, **{key: str(path) for key, path in settings.items()})


def test_each_subword_knows_its_word(world, tmp_path):
    fusion = plug_in(tmp_path, "class Mine(Fusion): reads, reads_words = None, True")
    translator = toy_trainer(world, fusion=fusion, merges=20).translator
    sentences = ["the gardener films a zebra .", "crane"]
    source, _, inputs = translator.examples(sentences).batch(np.arange(2), multiple=8)
    assert inputs["word"].shape == source.shape and inputs["word"][0, :7].tolist() != [
        *range(6),
        -1,
    ]
    known = [token.removesuffix("@@") for token in translator.codec.source.tokens]
    for sentence, ids, places in zip(sentences, source, inputs["word"], strict=True):
        words = ["".join(known[i] for i in ids[places == n]) for n in range(places.max() + 1)]
        assert words[:4] == sentence.split()[:4] and len(words) == len(sentence.split())


def test_an_extra_loss_adds_its_weight_times_its_mean_on_whole_batches(
    world, tmp_path, monkeypatch
):
    monkeypatch.setattr(pieces, "PIECE_TOKENS", 50)
    film = str(documented("Film", tmp_path))
    trainer = toy_trainer(world, fusion=film, contrastive_weight=0.7, dropout=0)
    config, learner, rows = trainer.translator.config, trainer.learner, trainer.rows[:40]
    model, (stage,) = learner.actor, stages_of(config)
    optimizer = Optimizer(model, config.training, torch.float32)
    stage.begin(learner, {"actor": optimizer})([rows])
    ours = optimizer.gradient() / stage.divisor(learner.examples, [rows])

    batch = learner.examples.batch(rows)
    fused, mask = model.encode(batch), model.real(batch.target)
    per_token = model.losses(fused, batch.target, mask, 0.1).smoothed.sum() / mask.sum()
    optimizer.gradient().zero_()
    optimizer.accumulate(per_token + 0.7 * fused.losses["contrastive"])
    torch.testing.assert_close(ours, optimizer.gradient())
    logged = {"train_loss_contrastive": fused.losses["contrastive"].item()}
    assert model.extra_losses.take_means() == pytest.approx(logged)
    assert model.extra_losses.take_means() == {}


def test_groups_learn_at_their_own_rates_as_in_torchs_adamw():
    def network():
        torch.manual_seed(0)
        return nn.Sequential(nn.Linear(8, 3), nn.Linear(3, 8), nn.Linear(8, 2))

    ours, theirs = network(), network()
    ours.rate_factors = lambda: {ours[0]: 0.1, ours[2].bias: 3}
    optimizer = Optimizer(ours, Training(weight_decay=0.1), torch.float32)
    rates = zip(theirs.parameters(), [0.1, 0.1, 1, 1, 1, 3], strict=True)
    groups = [{"params": [parameter], "lr": 0.01 * factor} for parameter, factor in rates]
    plain = torch.optim.AdamW(groups, betas=(0.9, 0.98), weight_decay=0.1)
    for batch in torch.randn(4, 5, 8):
        optimizer.accumulate(ours(batch).square().sum())
        optimizer.step(0.01, divisor=1)
        plain.zero_grad()
        theirs(batch).square().sum().backward()
        plain.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


UNTRAINED = """
class Mine(Fusion):
    def __init__(self, options, width, feature_width):
        super().__init__(options, width, feature_width)
        self.frozen = nn.Linear(feature_width, width).requires_grad_(False)
        self.norm, self.after = nn.BatchNorm1d(width), nn.LayerNorm(width)
        self.register_buffer("turn", torch.randn(width, width) / 4)

    def attach(self, backbone):
        backbone.encoder.requires_grad_(False)

    def forward(self, text, inputs):
        visual = self.norm(self.frozen(inputs["image"])) @ self.turn
        return Fused([Memory(self.after(text.states + visual[:, None]), text.mask)])

class Counting(Transformer):
    def __init__(self, *given):
        super().__init__(*given)
        self.norm = nn.BatchNorm1d(self.width)
        self.register_buffer("shift", torch.randn(self.width))
        self.register_buffer("calls", torch.zeros(1))

    def embed(self, source):
        self.calls += self.training
        return self.norm(super().embed(source).mT).mT + self.shift
"""


def test_frozen_parts_buffers_and_batch_norm_train_in_bf16_as_in_float32(world, tmp_path):
    path = plug_in(tmp_path, UNTRAINED)
    settings = {"fusion": path, "backbone": path, "dropout": 0, "average_last": 1}
    start = toy_trainer(world, **settings).learner.actor.weights()
    exact, rough = (toy_trial(world, tmp_path / h.precision, h, **settings) for h in (CPU, BF16))
    assert history_of(rough)[-1]["valid_nll"] == pytest.approx(
        history_of(exact)[-1]["valid_nll"], abs=0.02
    )
    wanted, found = (load_file(f"{each['model']}/weights.safetensors") for each in (exact, rough))
    for name, values in found.items():
        assert values.dtype == start[name].dtype
        if any(part in name for part in ("frozen", "turn", "shift", "encoder")):
            assert values.equal(start[name]), name
        elif "running" in name or "calls" in name:
            assert not values.equal(start[name])
            torch.testing.assert_close(values, wanted[name], atol=0.03, rtol=0.03)


def test_batch_norm_survives_a_batch_of_one_sentence(world, tmp_path):
    result = toy_trial(world, tmp_path, fusion=plug_in(tmp_path, UNTRAINED), batch_sentences=19)
    assert result["status"] == "done" and history_of(result)[1]["update"] == 96 // 19 + 1


def test_what_a_fusion_prepares_reaches_the_critic_and_the_saved_model(world, tmp_path):
    body = """
    class Mine(Fusion):
        reads = None

        @classmethod
        def prepare_data(cls, options, data, images, device):
            return {"sentences": len(data.sentences)}

        def use_prepared(self, prepared):
            self.sentences = prepared["sentences"]

        def before(self, words, inputs):
            return Memory(words.states / self.sentences, words.mask)
    """
    result = toy_trial(world, tmp_path, fusion=plug_in(tmp_path, body), objective="a2c")
    assert api.load(result["model"], trust_code=True).translator.model.fusion.sentences == 96
