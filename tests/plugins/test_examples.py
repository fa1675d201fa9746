"""The examples in the docs, taken from the docs."""

import json
from pathlib import Path

import pytest
import torch

from mmt import api
from mmt.data.text import read_lines
from mmt.speed.hardware import Hardware
from tests.fusions.test_learning import RECIPE, decided_right
from tests.sweeps import Sweep
from tests.toys import CPU, TOY, documented, flags, history_of, text_file, toy_trial

BF16 = Hardware(torch.device("cpu"), "bf16")


def test_film_learns_to_see_and_its_contrastive_loss_falls(large_world, tmp_path):
    film = str(documented("Film", tmp_path))
    result = toy_trial(large_world, tmp_path, **RECIPE | {"fusion": film, "audit_shuffles": 0})
    losses = [row["train_loss_contrastive"] for row in history_of(result)[1:]]
    assert decided_right(result, large_world) > 0.8 and losses[-1] < losses[0] / 2


@pytest.mark.parametrize("backbone", ["transformer", "lstm"])
def test_film_keeps_its_loss_through_a2c_in_bf16(world, tmp_path, backbone):
    settings = {"fusion": str(documented("Film", tmp_path)), "objective": "a2c", "max_epochs": 1}
    history = history_of(toy_trial(world, tmp_path, BF16, **settings, backbone=backbone))
    assert [row["stage"] for row in history if "train_loss_contrastive" in row] == ["mle", "joint"]


@pytest.mark.slow
def test_a_sweep_runs_the_code_as_launched_and_logs_the_extra_loss(world, tmp_path):
    film, _ = documented("Film", tmp_path), documented("Focal", tmp_path)
    source, products = film.read_text(), {"fusion": "film.py", "objective": ["mle", "focal.py"]}
    sweep = Sweep(tmp_path, world, products=products)
    driver = sweep.start()
    assert any("to run" in line for line in driver.stderr)
    film.write_text("an edit, half typed")
    stderr = driver.communicate(timeout=400)[1]
    assert driver.returncode == 0, stderr
    assert [row["name"] for row in sweep.rows()] == ["mle seed=1", "focal.py seed=1"]
    assert [path.read_text() for path in sweep.out.glob("trials/*/model/fusion.py")] == [source] * 2
    assert all("train_loss_contrastive" in run.data.metrics for run in sweep.runs())
    assert "contrastive loss in training" in (sweep.out / "spaces/toy/report.html").read_text()


def test_the_objective_shares_the_mle_stage_and_its_options_make_trials(world, tmp_path, mmt):
    focal = documented("Focal", tmp_path)
    settings = {"objective": str(focal), "dropout": 0, "label_smoothing": 0}
    flat, steep = (toy_trial(world, tmp_path, **settings, focal_power=power) for power in (0, 50))
    plain = toy_trial(world, tmp_path, dropout=0, label_smoothing=0)
    assert len(list(tmp_path.glob("stages/*"))) == 3
    assert history_of(flat)[:3] == history_of(steep)[:3] == history_of(plain)
    last, other = history_of(flat)[-1], history_of(steep)[-1]
    assert last["stage"] == "focal" and last["train_loss"] == pytest.approx(last["train_nll"])
    assert other["train_loss"] < 0.9 * other["train_nll"]

    assert Path(flat["model"], "objective.py").read_text() == focal.read_text()
    Path(flat["model"], "objective.py").write_text("raise SystemExit('it was run')")
    done = mmt("translate", flat["model"], "--input", text_file(world, "test", "en"))
    assert done.stdout == Path(flat["folder"], "hypotheses/test.txt").read_text()


def test_the_reward_is_trained_on_and_hashed_by_content(world, tmp_path):
    brief, a2c = documented("Brief", tmp_path), {"objective": "a2c", "max_epochs": 1}
    free, costly = (toy_trial(world, tmp_path, **a2c, reward=str(brief), word_cost=c) for c in "01")
    bleu = toy_trial(world, tmp_path, **a2c)
    assert history_of(free) == history_of(bleu) and free["scores"] == bleu["scores"]
    assert history_of(costly)[-1]["sampled_reward"] < history_of(free)[-1]["sampled_reward"] - 10
    moved = str(brief.rename(tmp_path / "Other Name.py"))
    assert toy_trial(world, tmp_path, **a2c, reward=moved, word_cost=0)["id"] == free["id"]
    assert api.load(costly["model"]).translate(["the singer ."])


@pytest.mark.parametrize("precision", [CPU.precision, BF16.precision])
def test_the_backbone_trains_under_a2c_and_its_model_moves(world, tmp_path, mmt, precision):
    bag = documented("Bag", tmp_path)
    settings = flags(**TOY | {"backbone": bag, "fusion": "imagination", "objective": "a2c"})
    done = mmt("train", "--data", world, "--out", tmp_path, "--precision", precision, *settings)
    result = json.loads(done.stdout)
    assert history_of(result)[2]["valid_nll"] < history_of(result)[0]["valid_nll"]
    bag.unlink()
    assert "own backbone" in mmt("translate", result["model"]).stderr
    found = api.load(result["model"], trust_code=True)
    texts = [each.text for each in found.translate(read_lines(text_file(world, "test", "en")))]
    assert texts == read_lines(Path(result["folder"], "hypotheses/test.txt"))
