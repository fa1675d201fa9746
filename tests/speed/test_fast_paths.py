"""Each fast path against plain torch in float64, with the compiled kernels and without."""

import pytest
import torch
from torch.nn import functional as F

from mmt import api
from mmt.config import Training
from mmt.data.vocabulary import END
from mmt.objectives import stages_of
from mmt.speed import kernels, pieces
from mmt.speed.add_and_norm import AddAndNorm
from mmt.speed.attention import attend, padding_bias
from mmt.speed.dropout import Dropout
from mmt.speed.kv_cache import Past
from mmt.speed.linear import linear
from mmt.speed.next_words import best_words, draw_words
from mmt.speed.optimizer import Optimizer
from mmt.speed.output_loss import OutputLayer, token_losses, weighted_loss
from mmt.speed.recurrence import FastLstmCell, UnbiasedLinear
from mmt.speed.sinks import Embedding
from tests.toys import toy_trainer, toy_trial

TOLERANCE = {torch.float32: 2e-5, torch.bfloat16: 3e-2}  # of the largest value


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def assert_same(fast, plain, inputs, dtype):
    """In value, and in the gradient of each input under a random upstream gradient."""
    outcomes, upstream = [], None
    for function, precision in ((fast, dtype), (plain, torch.float64)):
        leaves = [tensor.to(dtype).to(precision).detach().requires_grad_() for tensor in inputs]
        value = function(*leaves)
        upstream = torch.randn(value.shape).to(dtype) if upstream is None else upstream
        outcomes.append([value, *torch.autograd.grad(value, leaves, upstream.to(value.dtype))])
    for ours, theirs in zip(*outcomes, strict=True):
        assert (ours - theirs).abs().max() <= TOLERANCE[dtype] * (theirs.abs().max() + 0.1)


@pytest.mark.parametrize(
    ("queries", "keys", "width", "options"),
    [
        (1, 1, 1, {}),
        (5, 9, 8, {}),
        (17, 33, 32, {}),
        (40, 3, 20, {}),
        (1, 13, 256, {"scale": 0.02}),
        (35, 35, 32, {"causal": True}),
    ],
)
def test_attention(dtype, queries, keys, width, options):
    causal, scale = options.get("causal", False), options.get("scale")
    mask = torch.arange(keys) < torch.tensor([keys, 1, keys // 2 + 1])[:, None]
    inputs = [
        2 * torch.randn(3, length, 2, width).transpose(1, 2) for length in (queries, keys, keys)
    ]

    def through(function):
        return lambda q, k, v: function(q, k, v, None if causal else padding_bias(mask, q.dtype))

    fast = through(lambda *parts: attend(*parts, **options))
    plain = through(
        lambda *parts: F.scaled_dot_product_attention(*parts, is_causal=causal, scale=scale)
    )
    assert_same(fast, plain, inputs, dtype)


@pytest.mark.parametrize(("width", "share"), [(6, 0.3), (128, 0.3), (50, 0)])
def test_add_and_norm(dtype, width, share):
    module = AddAndNorm(width, share)
    inputs = [torch.randn(3, 7, width), torch.randn(3, 7, width), *torch.randn(2, width)]

    def fast(states, change, weight, bias):
        torch.manual_seed(1)
        affine = {"norm.weight": weight, "norm.bias": bias}
        return torch.func.functional_call(module, affine, (states, change))

    def plain(states, change, weight, bias):
        torch.manual_seed(1)
        return F.layer_norm(states + module.dropout(change), (width,), weight, bias)

    assert_same(fast, plain, inputs, dtype)


def test_dropout_drops_its_share_independently_and_keeps_the_mean():
    dropout, ones = Dropout(0.3), torch.ones(1001, 999)
    first, second = dropout(ones), dropout(ones)
    assert float((first == 0).float().mean()) == pytest.approx(0.3, abs=0.002)
    assert float(first.mean()) == pytest.approx(1, abs=0.003)
    assert float(((first == 0) & (second == 0)).float().mean()) == pytest.approx(0.09, abs=0.002)
    assert dropout.eval()(ones).equal(ones)


@pytest.mark.parametrize(("smoothing", "biased"), [(0.1, False), (0, True), (0.2, True)])
def test_output_loss(dtype, smoothing, biased):
    targets, weights = torch.randint(203, (1100,)), torch.randn(1100)
    inputs = [torch.randn(1100, 16), 0.4 * torch.randn(203, 16), torch.randn(203)][: 2 + biased]

    def plain(states, matrix, bias=None):
        logits = F.linear(states, matrix, bias)
        return F.cross_entropy(logits, targets, label_smoothing=smoothing, reduction="none")

    def each(states, matrix, bias=None):
        return token_losses(states, OutputLayer(matrix, bias), targets, smoothing).smoothed

    def summed(states, matrix, bias=None):
        return weighted_loss(states, OutputLayer(matrix, bias), targets, smoothing, weights)[0]

    assert_same(each, plain, inputs, dtype)
    assert_same(summed, lambda *parts: (plain(*parts) * weights).sum(), inputs, dtype)


def test_a_loss_that_is_not_finite_stays_so(dtype):
    states = torch.randn(4, 8).to(dtype)
    states[2, 3] = torch.nan
    layer = OutputLayer(torch.randn(40, 8).to(dtype), None)
    nll = token_losses(states, layer, torch.arange(4), 0.1).nll
    assert nll.isfinite().tolist() == [True, True, False, True]


@pytest.mark.parametrize("width", [6, 32, 50])
def test_attention_over_a_reordered_past(dtype, width):
    past, slots = Past.empty(), torch.zeros(5, 0, dtype=torch.long)
    seen = torch.zeros(5, 0, 2, 3, width)
    for _ in range(20):
        order = torch.randint(5, (5,))
        queries, new = torch.randn(5, 3, width).to(dtype), torch.randn(5, 2, 3, width).to(dtype)
        slots = torch.cat([slots[order], past.used + torch.arange(5)[:, None]], dim=1)
        past, seen = past.extended(new), torch.cat([seen[order], new[:, None]], dim=1)
        keys, values = seen.permute(2, 0, 3, 1, 4)
        expected = F.scaled_dot_product_attention(queries[:, :, None].float(), keys, values)
        assert (past.attend(queries, slots) - expected[:, :, 0]).abs().max() < TOLERANCE[dtype]


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@torch.no_grad()
def test_linear(monkeypatch):
    """oneDNN's route is taken on any processor and at any size, and held against float64."""
    monkeypatch.setattr(kernels, "can_multiply", lambda _: False)
    monkeypatch.setattr("mmt.speed.linear.ONEDNN", True)
    monkeypatch.setattr("mmt.speed.linear.FEWEST_PRODUCTS", 0)
    monkeypatch.delattr(F, "linear")
    values, weight, bias = torch.randn(70, 3, 128), torch.randn(300, 128), torch.randn(300)
    for part in (values, values[:, 1], values.transpose(0, 1)):
        expected = (part.double() @ weight.double().T + bias).float()
        torch.testing.assert_close(linear(part, weight, bias), expected, atol=1e-4, rtol=0)


def test_a_cell_outside_a_loop_equals_that_of_torch(route):
    cell, values, state = (
        FastLstmCell(300, 100),
        torch.randn(60, 300),
        tuple(torch.randn(2, 60, 100)),
    )
    torch.testing.assert_close(cell(values, state), torch.nn.LSTMCell.forward(cell, values, state))


@pytest.mark.parametrize("words", [9, 700, 1027])
def test_best_words_equal_a_full_sort(route, words):
    states, layer = torch.randn(30, 8), OutputLayer(torch.randn(words, 8), torch.randn(words))
    values, ids, ends = best_words(states, layer, 5)
    scores = F.linear(states, *layer).log_softmax(1)
    expected = scores[:, END + 1 :].topk(5)
    torch.testing.assert_close((values, ends), (expected.values, scores[:, END]))
    assert ids.equal(expected.indices + END + 1)


@pytest.mark.parametrize("words", [7, 150])
def test_drawn_words_follow_the_softmax(dtype, words):
    layer = OutputLayer(torch.randn(words, 2).to(dtype), torch.randn(words).to(dtype))
    states = torch.ones(40_000, 2, dtype=dtype)
    shares = draw_words(states, layer).bincount(minlength=words) / len(states)
    expected = F.linear(states[0], *layer).float().softmax(0)
    torch.testing.assert_close(shares, expected, atol=0.01, rtol=0)


def test_optimizer_equals_adamw_with_clipping(route):
    ours, theirs = torch.nn.Linear(5, 3), torch.nn.Linear(5, 3)
    theirs.load_state_dict(ours.state_dict())
    optimizer = Optimizer(ours, Training(weight_decay=0.1, clip_norm=2), torch.float32)
    plain = torch.optim.AdamW(theirs.parameters(), 0.01, (0.9, 0.98), weight_decay=0.1)
    for size in (0.1, 10, 0.1, 10):  # below the clip and above it
        batches = size * torch.randn(2, 4, 5)
        for batch in batches:
            optimizer.accumulate(ours(batch).square().sum())
        optimizer.step(0.01, divisor=8)
        plain.zero_grad()
        (theirs(batches).square().sum() / 8).backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 2)
        plain.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_a_step_clears_the_gradient_and_refreshes_the_working_copy(dtype):
    ours, theirs = Embedding(301, 21), torch.nn.Embedding(301, 21)
    theirs.load_state_dict(ours.state_dict())
    optimizer = Optimizer(ours, Training(weight_decay=0.1, clip_norm=1000), dtype)
    plain = torch.optim.AdamW(theirs.parameters(), 0.1, (0.9, 0.98), weight_decay=0.1)
    with optimizer.working_precision():
        for ids in torch.randint(301, (5, 40)):  # most rows have no gradient
            optimizer.accumulate(ours(ids).sum())
            optimizer.step(0.1, divisor=1)
            assert not optimizer.gradient().any()
            plain.zero_grad()
            theirs(ids).sum().backward()
            plain.step()
        working = ours.weight.detach().clone()
    torch.testing.assert_close(ours.weight, theirs.weight)
    assert working.equal(ours.weight.to(dtype))


@pytest.mark.parametrize("fusion", ["gated", "imagination"])
def test_a_batch_in_pieces_has_the_gradient_of_the_whole(world, monkeypatch, fusion):
    outcomes = []
    for tokens in (10**6, 50):
        monkeypatch.setattr(pieces, "PIECE_TOKENS", tokens)
        trainer = toy_trainer(world, fusion=fusion, dropout=0)
        config, learner, rows = trainer.translator.config, trainer.learner, trainer.rows[:40]
        optimizer = Optimizer(learner.actor, config.training, torch.float32)
        sums = stages_of(config)[0].begin(learner, {"actor": optimizer})([rows])
        outcomes.append([sums, optimizer.gradient()])
    assert len(pieces.pieces(learner.examples, rows)) > 3
    torch.testing.assert_close(*outcomes, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("backbone", ["transformer", "lstm"])
def test_a_step_has_the_gradient_of_plain_modules(world, monkeypatch, backbone):
    """Rows added in place, and one product for all steps. The graph is used twice."""
    monkeypatch.setattr("mmt.speed.linear.FEWEST_PRODUCTS", 0)
    trainer = toy_trainer(world, backbone=backbone, dropout=0)
    model, batch = trainer.learner.actor, trainer.learner.examples.batch(trainer.rows[:20])
    optimizer = Optimizer(model, trainer.translator.config.training, torch.float32)

    def loss():
        return 0.5 * model.loss(batch, model.real(batch.target), model.real(batch.target), 0.1)[0]

    fast = loss()
    torch.autograd.grad(fast, optimizer._parameters[0], retain_graph=True)
    optimizer.accumulate(fast)
    for kind in (Embedding, FastLstmCell, UnbiasedLinear):
        monkeypatch.setattr(kind, "forward", kind.__base__.forward)
    monkeypatch.setattr(kernels, "_library", lambda _: None)
    expected = torch.cat([g.flatten() for g in torch.autograd.grad(loss(), optimizer._parameters)])
    torch.testing.assert_close(optimizer.gradient(), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("backbone", ["transformer", "lstm"])
def test_translating_in_bf16_scores_as_float32_does(world, tmp_path, backbone):
    model = toy_trial(world, tmp_path, backbone=backbone, fusion="gated", max_epochs=1)["model"]
    exact, rounded = (api.load(model, "cpu", precision=each) for each in ("float32", "bf16"))
    assert next(rounded.translator.model.parameters()).dtype == torch.bfloat16
    first, second = (
        each.translate(["the singer .", "a bat"], torch.ones(2, 64).numpy(), gates=True)
        for each in (exact, rounded)
    )
    for ours, theirs in zip(second, first, strict=True):
        assert ours.n_best[0][1] == pytest.approx(theirs.n_best[0][1], rel=0.02)
