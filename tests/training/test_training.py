"""Schedules, stopping, averaging, resuming, sharing and identity."""

import json
import resource
import shutil
import threading
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from mmt.errors import InputError
from mmt.objectives import stages_of
from mmt.resolve import resolve
from mmt.training import cautions, checkpoints
from mmt.training.checkpoints import StageFolder
from mmt.trial import progress
from mmt.trial.data_folder import DataFolder
from mmt.trial.identity import identify
from tests.toys import (
    ROOT,
    TOY,
    counting_epochs,
    feature_file,
    flags,
    history_of,
    text_file,
    toy_config,
    toy_trainer,
    toy_trial,
)

A2C = {"objective": "a2c", "fusion": "gated", "critic_epochs": 2, "joint_epochs": 2}


def weights_of(result):
    return load_file(f"{result['model']}/weights.safetensors")


def assert_same_outcome(first, second):
    assert history_of(first) == history_of(second)
    assert first["scores"] == second["scores"]
    torch.testing.assert_close(weights_of(first), weights_of(second), rtol=0, atol=0)


def losses(*values):
    return [{"epoch": i, "update": i, "valid_loss": value} for i, value in enumerate(values)]


def test_p1_schedule_and_patience():
    (stage,) = stages_of(resolve({"patience": 2}))
    rates = [stage.rate(update, []) for update in (0, 1000, 2000, 8000)]
    assert rates == pytest.approx([1e-7, 0.0025, 0.005, 0.0025], rel=1e-4)
    assert not stage.finished(losses(9, 5, 4, 4.1))
    assert stage.finished(losses(9, 5, 4, 4.1, 4))


def test_the_linear_schedule_falls_to_zero_at_the_last_update():
    (stage,) = stages_of(resolve({"schedule": "linear"}))
    rates = [stage.rate(update, []) for update in (1000, 2000, 5000, 8000)]
    assert rates == pytest.approx([0.0025, 0.005, 0.0025, 0], abs=2e-6)
    with pytest.raises(InputError, match="max_updates"):
        resolve({"schedule": "linear", "max_updates": "none"})


def test_p2_halves_its_rates():
    mle, joint = stages_of(resolve({"backbone": "lstm", "objective": "a2c"}))
    assert mle.rate(0, losses(9, 5, 6, 4, 4.1)) == 1e-3  # rises before epoch 5 do not count
    assert mle.rate(0, losses(9, 5, 6, 4, 3, 3.1, 3, 3.2)) == 1e-3 / 4
    assert joint.rate(0, [{"valid_reward": value} for value in (40, 41, 40.5, 42)]) == 1e-4 / 2


def test_an_epoch_of_p1_has_its_updates_and_every_pair_once(real_data):
    """fairseq makes 62 updates of an epoch of Multi30k En-De, with P1's recipe."""
    recipe = {"merges": 10_000, "batch_tokens": 4096, "batch_sentences": None}
    trainer = toy_trainer(real_data / "multi30k", **recipe, batches_per_update=2)
    examples, random = trainer.learner.examples, np.random.default_rng(0)
    (stage,) = stages_of(trainer.translator.config)
    updates = stage.plan(examples, random.permutation(trainer.rows), random)
    batches = [rows for update in updates for rows in update]
    assert len(updates) == 62
    assert sorted(np.concatenate(batches)) == list(range(29_000))
    for rows in batches:
        source, target, _ = examples.batch(rows)
        assert max(source.numel(), target.numel()) <= 4096


def test_the_model_is_the_mean_of_its_last_epochs(world, tmp_path):
    train = partial(toy_trial, world, tmp_path, learning_rate=1e-4)  # so that neither is better
    singles = [weights_of(train(max_epochs=n, average_last=1)) for n in (2, 3)]
    mean = {name: (value + singles[1][name]) / 2 for name, value in singles[0].items()}
    averaged = train(max_epochs=3)
    torch.testing.assert_close(weights_of(averaged), mean, rtol=0, atol=1e-6)
    assert averaged["weights"] == {"mle": "mean of the last 2 epochs"}


def test_an_epoch_that_a_limit_cuts_short_is_logged(world, tmp_path):
    history = history_of(toy_trial(world, tmp_path, max_updates=4))
    assert [row["update"] for row in history] == [0, 3, 4]
    assert history[2]["valid_nll"] != history[1]["valid_nll"]


@pytest.mark.parametrize("backbone", ["transformer", "lstm"])
def test_a_run_interrupted_in_every_epoch_equals_an_undisturbed_one(
    world, tmp_path, monkeypatch, backbone
):
    settings, interrupted = A2C | {"backbone": backbone, "dropout": 0.2}, set()
    undisturbed = toy_trial(world, tmp_path / "calm", **settings)

    def interrupt_once(self, update, _):
        if update % 3 == 2 and (place := (len(self.histories), update)) not in interrupted:
            interrupted.add(place)
            raise KeyboardInterrupt

    monkeypatch.setattr(progress.ProgressLog, "update_done", interrupt_once)
    for _ in range(6):
        with pytest.raises(KeyboardInterrupt):
            toy_trial(world, tmp_path / "stormy", **settings)
    assert_same_outcome(toy_trial(world, tmp_path / "stormy", **settings), undisturbed)


def test_later_stages_and_other_beams_reuse_training(world, tmp_path, monkeypatch):
    alone = toy_trial(world, tmp_path / "alone", **A2C)
    toy_trial(world, tmp_path, fusion="gated")
    with counting_epochs() as trained:
        shared = toy_trial(world, tmp_path, **A2C)
        assert toy_trial(world, tmp_path, **A2C, beam=3)["id"] != shared["id"]
    assert trained == ["critic", "critic", "joint", "joint"]
    assert_same_outcome(shared, alone)


def test_a2c_logs_what_p2_plots(world, tmp_path):
    result = toy_trial(world, tmp_path, **A2C)
    logged = {"sampled_reward", "critic_loss", "explained_variance", "entropy", "gate_mean"}
    logged |= {"valid_perplexity", "valid_reward", "valid_bleu"}
    assert all(logged <= row.keys() for row in history_of(result)[3:])
    assert {"perplexity", "reward"} <= result["scores"]["test"].keys()


def test_one_seed_gives_every_fusion_the_same_backbone(world):
    plain, gated = (toy_trainer(world, fusion=name).learner.actor for name in ("none", "gated"))
    torch.testing.assert_close(plain.backbone.state_dict(), gated.backbone.state_dict())


def test_a_diverged_trial_is_recorded_with_its_history(world, tmp_path, mmt):
    settings = flags(**TOY | {"learning_rate": 1e30, "max_epochs": 9})
    done = mmt("train", "--data", world, "--out", tmp_path, *settings)
    result = json.loads(done.stdout)
    assert (done.returncode, result["status"], result["model"]) == (1, "diverged", None)
    history = history_of(result)
    assert history[-1]["diverged"] and len(history) < 9 and history[0]["valid_nll"] > 0


def test_rerun_sets_the_old_result_aside(world, tmp_path, mmt, monkeypatch):
    arguments = ["train", "--data", world, "--out", tmp_path, *flags(**TOY)]
    with counting_epochs() as trained:
        first, again, afresh = mmt(*arguments), mmt(*arguments), mmt(*arguments, "--rerun")
    assert len(trained) == 4 and first.stdout == again.stdout
    (kept,) = tmp_path.glob("set-aside/*/trials/*/result.json")
    assert json.loads(kept.read_text())["id"] == json.loads(afresh.stdout)["id"]


def test_a_write_cut_short_spares_the_last_checkpoint(world, tmp_path, mmt, monkeypatch):
    """A limit on file size stands in for a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill_the_disk(self, update, _):
        if update == 5:
            resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))

    with monkeypatch.context() as patch:
        patch.setattr(progress.ProgressLog, "update_done", fill_the_disk)
        try:
            done = mmt("train", "--data", world, "--out", tmp_path, *flags(**TOY), *FLOAT32)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert done.returncode == 1 and "the disk mounted at /" in done.stderr
    with counting_epochs() as trained:
        resumed = toy_trial(world, tmp_path)
    assert trained == ["mle"]
    assert_same_outcome(resumed, toy_trial(world, tmp_path / "calm"))


FLOAT32 = ["--device", "cpu", "--precision", "float32"]


def id_of(data, **settings):
    return identify(toy_config(**settings), DataFolder(data))


def test_ids_follow_content_and_never_paths_or_spelling(world, own_world):
    plain, gated = id_of(world), id_of(world, fusion="gated")
    assert id_of(own_world, fusion="GATED", weight_decay="0.0", features="ResNet50") == gated
    assert id_of(world, features="noise", joint_epochs=3) == plain  # neither applies

    np.save(feature_file(own_world, "train"), np.load(feature_file(own_world, "train"))[::-1])
    assert id_of(own_world) == plain
    assert id_of(own_world, fusion="gated").stages != gated.stages

    shutil.copy(text_file(own_world, "val", "en"), text_file(own_world, "test2", "en"))
    assert id_of(own_world).stages == plain.stages and id_of(own_world).trial != plain.trial

    text_file(own_world, "train", "de").write_text(text_file(world, "train", "en").read_text())
    assert id_of(own_world).stages != plain.stages


def test_checkpoints_by_the_clock_resume_and_average_exactly(world, tmp_path, monkeypatch):
    """Here an epoch takes a second, and a checkpoint is due every three."""
    settings, epochs, written = {"max_epochs": 8, "average_last": 6, "beam": 1}, [0], []
    undisturbed, real = toy_trial(world, tmp_path / "calm", **settings), StageFolder.save

    def tick(self, update, _):
        epochs[0] += update % 3 == 0
        if update == 17 and not epochs[1:]:
            epochs.append("interrupted")
            raise KeyboardInterrupt

    def save(self, groups, history, average_last):
        written.append((history[-1]["epoch"], threading.current_thread().name))
        real(self, groups, history, average_last)

    monkeypatch.setattr(checkpoints, "time", SimpleNamespace(monotonic=lambda: epochs[0]))
    monkeypatch.setattr(checkpoints, "MOST_SECONDS", 3)
    monkeypatch.setattr(checkpoints, "BYTES_A_SECOND", 1)
    monkeypatch.setattr(progress.ProgressLog, "update_done", tick)
    monkeypatch.setattr(StageFolder, "save", save)
    with pytest.raises(KeyboardInterrupt):
        toy_trial(world, tmp_path, **settings)
    assert_same_outcome(toy_trial(world, tmp_path, **settings), undisturbed)
    assert written == [(epoch, "checkpoints_0") for epoch in (1, 4, 5)]


def test_a_gate_that_reopens_is_named_with_its_epoch():
    def history(run):
        lines = (ROOT / "docs/reproduction" / run / "history.jsonl").read_text().splitlines()
        return list(map(json.loads, lines))

    (warning,) = cautions.reopened_gates(history("gated-noise"))
    assert "epoch 63" in warning
    assert not cautions.reopened_gates(history("gated-noise")[:63] + history("tiny"))


def test_an_average_that_is_worse_than_the_last_epoch_is_not_kept(world, tmp_path):
    """This early, every epoch is much better than the one before."""
    last, chosen = (toy_trial(world, tmp_path, max_epochs=4, average_last=n) for n in (1, 4))
    torch.testing.assert_close(weights_of(chosen), weights_of(last), rtol=0, atol=0)
    assert chosen["weights"] == {"mle": "last epoch"}
    assert history_of(chosen)[-1]["averaged_nll"] > chosen["scores"]["val"]["nll"] + 0.1
