"""The CUDA path against the CPU's: on a card if there is one, or else on the stand-in."""

import gc
from itertools import count

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from mmt.config import Decoding
from mmt.data import prefetch
from mmt.data.batching import Examples
from mmt.objectives import stages_of
from mmt.speed.cuda_graphs import CudaGraphed
from mmt.speed.dropout import Dropout
from mmt.speed.hardware import Hardware, borrowing, release_memory
from mmt.speed.optimizer import Optimizer
from mmt.speed.output_loss import OutputLayer, weighted_loss
from mmt.translation.translator import Translator
from mmt.trial.demo import write_world
from mmt.vision.banks import noise
from tests.pretend_card import bytes_of, pretend_card
from tests.toys import CPU, MAIN_SYSTEMS, SYSTEMS, history_of, slow_but_for, toy_trainer, toy_trial

CUDA = torch.device("cuda")
FLOAT32, BF16 = Hardware(CUDA, "float32"), Hardware(CUDA, "bf16")
SHORT = {"output_ratio": 0, "output_margin": 3, "rollout_tokens": 4, "audit_shuffles": 0}
SHORT |= {"validate_bleu": False, "retriever_epochs": 1}
PRETRAINED = [("t5", "image_token"), ("marian", "gated"), ("mbart50", "none"), ("nllb", "none")]

FEW = [("transformer", "gated"), ("transformer", "rmmt"), ("lstm", "concat_mlp"), PRETRAINED[0]]


def on_systems(quick):
    """A real card runs them all. The stand-in leaves the others to the slow suite."""
    cases = SYSTEMS + PRETRAINED
    cases = cases if torch.cuda.is_available() else slow_but_for(quick, cases)
    return pytest.mark.parametrize(("backbone", "fusion"), cases)


@pytest.fixture
def system(backbone, fusion, bert, tiny):
    name = tiny(backbone) if (backbone, fusion) in PRETRAINED else backbone
    return {"backbone": name, "fusion": fusion, "bert": bert}


@pytest.fixture(scope="module")
def few(tmp_path_factory):
    """Each operation on the stand-in goes through Python, so there is little to learn from."""
    return write_world(tmp_path_factory.mktemp("few") / "data", {"train": 8, "val": 4, "test": 4})


@pytest.fixture(scope="module")
def retrievers(tmp_path_factory):
    return tmp_path_factory.mktemp("retrievers")


@pytest.fixture(autouse=True)
def set_up_as_for_training(monkeypatch):
    monkeypatch.setattr(gc, "collect", lambda: 0)  # each takes a while with every library loaded
    monkeypatch.setattr(
        "mmt.training.trainer.GREEDY", Decoding(beam=1, output_ratio=0, output_margin=3)
    )
    with borrowing(CUDA if torch.cuda.is_available() else CPU.device):
        yield


def gradients_after(trainer, work):
    """`work` takes the last stage and its optimisers, and returns its sums."""
    config = trainer.translator.config
    stage = stages_of(config)[-1]
    networks = trainer.networks(stage).items()
    optimizers = {n: Optimizer(each.eval(), config.training, torch.float32) for n, each in networks}
    sums = work(stage, optimizers)
    return [sums.cpu(), *(each.gradient().cpu() for each in optimizers.values())]


@on_systems(MAIN_SYSTEMS + PRETRAINED[:2])
def test_likelihood_gradients_match_the_cpu(few, retrievers, on_card, system, capsys):
    """Four batches of one shape: the last is replayed, with other sentences than were recorded."""

    def outcome(hardware):
        trainer = toy_trainer(few, retrievers, hardware, **system)
        examples = trainer.learner.examples
        longest = [examples.source.lengths.argmax(), examples.target.lengths.argmax()]
        update = [np.array([row, *longest]) for row in range(4)]
        return gradients_after(trainer, lambda s, o: s.begin(trainer.learner, o)(update))

    expected = outcome(CPU)
    with on_card() as card:
        found = outcome(FLOAT32)
    torch.testing.assert_close(found, expected, atol=2e-3, rtol=2e-3)
    assert "without CUDA graphs" not in capsys.readouterr().err
    assert card is None or card.replays == 1


@on_systems(FEW)
def test_actor_critic_gradients_match_the_cpu(few, retrievers, on_card, system):
    settings = SHORT | system | {"objective": "a2c"}
    trainer = toy_trainer(few, retrievers, **settings)
    rollout = stages_of(trainer.translator.config)[-1].roll_out(trainer.learner, np.arange(8))

    def outcome(trainer):
        moved = torch.utils._pytree.tree_map(lambda t: t.to(trainer.hardware.device), rollout)

        def work(stage, optimizers):
            return CudaGraphed(lambda r: stage.learn_from(r, trainer.learner, optimizers))(
                [(moved,)]
            )

        return gradients_after(trainer, work)

    expected = outcome(trainer)
    with on_card():
        found = outcome(toy_trainer(few, retrievers, FLOAT32, **settings))
    torch.testing.assert_close(found, expected, atol=2e-3, rtol=2e-3)


@on_systems(FEW)
def test_a_whole_trial_runs_in_bf16(few, tmp_path, on_card, system, capsys):
    settings = SHORT | system | {"objective": "a2c", "joint_epochs": 1}
    with on_card():
        result = toy_trial(few, tmp_path, BF16, max_epochs=1, **settings)
    assert result["status"] == "done"
    assert "without CUDA graphs" not in capsys.readouterr().err
    Translator.load(tmp_path / "trials" / result["id"], CPU.device)


@pytest.mark.parametrize("regions", ["exact", "in 16 bits", "prefetched"])
def test_a_trial_matches_the_cpu(few, tmp_path, on_card, monkeypatch, regions):
    settings = SHORT | {"fusion": "selective_attention", "dropout": 0, "batch_sentences": 2}
    settings |= {"audit_shuffles": 1, "image_dropout": 0, "attention_dropout": 0}
    expected = toy_trial(few, tmp_path / "cpu", **settings)
    if regions != "exact":
        monkeypatch.setattr(prefetch, "EXACT_BYTES", 0)
        monkeypatch.setenv("MMT_CARD_SHARE", "1e-12" if regions == "prefetched" else "1")
    with on_card():
        found = toy_trial(few, tmp_path / "cuda", FLOAT32, **settings)
    for ours, theirs in zip(history_of(found), history_of(expected), strict=True):
        assert ours == pytest.approx(theirs, abs=5e-3)
    for name in ("nll", "wrong_image_nll", "gate_mean"):
        assert found["scores"]["test"][name] == pytest.approx(
            expected["scores"]["test"][name], 1e-3
        )


@pytest.mark.parametrize(("scale", "dtype"), [(1, torch.float16), (1e6, torch.float32)])
@pytest.mark.parametrize("share", ["1", "1e-12"])
def test_regions_arrive_with_their_own_rows(on_card, monkeypatch, share, scale, dtype):
    monkeypatch.setattr(prefetch, "EXACT_BYTES", 0)
    monkeypatch.setattr(prefetch, "BLOCK_VALUES", 50)
    monkeypatch.setenv("MMT_CARD_SHARE", share)
    bank = noise(list(map(str, range(45))), (3, 8), seed=1, deviation=scale)
    batches = np.array_split(np.random.default_rng(0).permutation(45), 15)
    with on_card():
        examples = Examples([[5]] * 45, None, {"image": bank}, CUDA)
        examples.expect(batches)
        for rows in [*batches[:3], batches[9], *batches[3:]]:  # one comes out of turn
            found = examples.batch(rows).inputs["image"]
            assert found.is_cuda and found.cpu().equal(torch.from_numpy(bank[rows]).to(dtype))


def test_each_replay_draws_its_own_dropout(on_card):
    with on_card():
        replayed, ones = CudaGraphed(Dropout(0.5)), torch.ones(1000, device=CUDA)
        kept = torch.stack([replayed([(ones,)]) > 0 for _ in range(8)]).cpu()
    assert len(kept.unique(dim=0)) == 8 and 0.45 < kept.float().mean() < 0.55


def test_a_failed_capture_falls_back_with_a_message(on_card, capsys):
    def step(values):
        total.add_(values)
        if torch.cuda.is_current_stream_capturing():
            values.sum().item()
        return 2 * values

    with on_card():
        total, replayed = torch.zeros(2, device=CUDA), CudaGraphed(step)
        results = [replayed([(torch.full_like(total, n),)]).tolist() for n in (1, 2, 3)]
        assert (results, total.tolist()) == ([[2, 2], [4, 4], [6, 6]], [6, 6])
        assert torch.rand_like(total).cpu().isfinite().all()
    assert capsys.readouterr().err.count("a step could not be recorded") == 1


@pytest.mark.skipif(not torch.cuda.is_available(), reason="the stand-in has no allocator")
def test_a_failed_capture_gives_its_memory_back():
    def step(values):
        large = values.repeat(2**26)
        if torch.cuda.is_current_stream_capturing():
            values.sum().item()
        return large.sum()

    release_memory(CUDA)
    before = torch.cuda.memory_reserved()
    CudaGraphed(step)([(torch.ones(1, device=CUDA),)])
    release_memory(CUDA)
    assert torch.cuda.memory_reserved() < before + 2**27


def test_a_python_number_that_changes_is_not_frozen(on_card, capsys):
    steps = count()
    with on_card():
        replayed, one = (
            CudaGraphed(lambda values: values * next(steps)),
            torch.ones((), device=CUDA),
        )
        results = [replayed([(one,)]).item() for _ in range(8)]
    assert len(set(results)) == 8 and "Python value that changes" in capsys.readouterr().err


def test_graphs_share_their_inputs(on_card):
    sizes = np.random.default_rng(0).permutation(np.arange(100, 130)).tolist()
    with on_card():
        replayed = CudaGraphed(torch.sum)
        for n, size in enumerate(sizes * 2):
            assert replayed([(torch.full((size,), float(n), device=CUDA),)]).item() == n * size
        held = bytes_of(slot for each in replayed._recordings.values() for slot in each.slots)
    assert held <= 3 * 4 * max(sizes)


@pytest.mark.parametrize("probability", [0.5, 0.996, 0.9996])
def test_a_sure_word_keeps_its_gradient_in_bf16(on_card, probability):
    """Every logit is exact in bf16, so all error is the loss's own."""
    lead = torch.tensor(np.log(98 * probability / (1 - probability))).bfloat16()
    matrix, states = torch.eye(99).bfloat16(), torch.zeros(1, 99).bfloat16()
    states[0, 0], first = lead, torch.zeros(1, dtype=torch.long)
    exact = states.double().requires_grad_()
    F.cross_entropy(exact @ matrix.double().T, first).backward()
    with on_card():
        given, layer = states.to(CUDA).requires_grad_(), OutputLayer(matrix.to(CUDA), None)
        loss, _ = weighted_loss(given, layer, first.to(CUDA), 0, torch.ones(1, device=CUDA))
        found = torch.autograd.grad(loss, given)[0].cpu()
    torch.testing.assert_close(found.double(), exact.grad, rtol=0.02, atol=0)


def test_a_worker_holds_no_more_after_each_trial(few, tmp_path, on_card, monkeypatch):
    monkeypatch.undo()
    held = []
    with on_card() as card:
        for seed in (1, 2):
            toy_trial(few, tmp_path, BF16, **SHORT, fusion="gated", seed=seed, max_epochs=1)
            held.append(card.bytes_held() if card else torch.cuda.memory_reserved())
    assert held[1] <= held[0]


def test_sampling_waits_once_in_several_tokens(few):
    with pretend_card() as card:
        learner = toy_trainer(few, None, FLOAT32).learner
        batch = learner.examples.batch(np.arange(8))
        card.waits.clear()
        samples, lengths = (each.cpu() for each in learner.actor.eval().sample(batch, 32))
    assert sum(n for place, n in card.waits.items() if "mmt/" in place) <= 4
    specials, positions = learner.actor.specials, torch.arange(32)
    assert (lengths < 32).sum() > 0 and (
        samples[positions >= lengths[:, None]] == specials.pad
    ).all()
    assert (samples[positions < lengths[:, None] - 1] != specials.end).all()
