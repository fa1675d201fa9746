"""Models must really learn, and must use the image where only the image can decide."""

import json
from pathlib import Path

import pytest

from grid.space_files import read_space
from mmt.data.text import read_lines
from mmt.fusions import FUSIONS
from mmt.trial.data_folder import DataFolder
from mmt.trial.demo import PEOPLE, THINGS
from tests.toys import toy_trial

RECIPE = {key: values[0] for key, values in read_space("demo").fixed.items()}
RECIPE |= {"batch_sentences": None, "heads": 4, "mlp_width": 64, "max_epochs": 6, "beam": 1}
SEEING = [name for name, kind in FUSIONS.items() if kind.reads and kind.own_image == "always"]
DECIDED = {noun for senses in THINGS.values() for *_, noun in senses}
DECIDED |= {word + ending for word in PEOPLE.values() for ending in ("", "in")}


@pytest.fixture(scope="module")
def trained(large_world, tmp_path_factory):
    out = tmp_path_factory.mktemp("trained")
    return lambda **settings: toy_trial(large_world, out, **RECIPE | settings)


def decided_right(result, world):
    """The share of the words that only the image decides. A guess gets half."""
    found = read_lines(Path(result["folder"]) / "hypotheses/test.txt")
    pairs = zip(found, DataFolder(world).splits("en-de")["test"].target, strict=True)
    hits = [word in ours.split() for ours, wanted in pairs for word in DECIDED & {*wanted.split()}]
    return sum(hits) / len(hits)


@pytest.mark.parametrize(
    "fusion", [f if f == "gated" else pytest.param(f, marks=pytest.mark.slow) for f in SEEING]
)
def test_real_features_beat_noise_on_the_words_that_they_decide(trained, large_world, mmt, fusion):
    real, noise = (trained(fusion=fusion, features=features) for features in ("resnet", "noise"))
    assert decided_right(noise, large_world) < 0.6 and decided_right(real, large_world) > 0.8

    audit = real["scores"]["test"]
    assert audit["wrong_image_bleu"] < audit["bleu"] - 15 and audit["changed_share"] > 0.5
    assert audit["nll"] < audit["mean_image_nll"] and audit["awareness_p"] < 1e-6

    contrasts = large_world / "contrastive"
    files = ["--objects", contrasts / "detr-objects.npy"]
    if FUSIONS[fusion].reads != "objects":
        files += ["--features", contrasts / f"{FUSIONS[fusion].reads}.npy"]
    done = mmt("contrast", real["model"], "--data", contrasts, *files)
    assert json.loads(done.stdout)["accuracy"] > 75


@pytest.mark.slow
def test_a2c_raises_the_reward_of_a_half_trained_lstm(trained):
    settings = {"backbone": "lstm", "objective": "a2c", "learning_rate": 0.01, "joint_rate": 1e-3}
    result = trained(**settings, max_epochs=1, critic_epochs=1, joint_epochs=1)
    assert result["scores"]["val"]["reward"] > result["stage_starts"]["joint"]["valid_reward"]


def test_a_text_only_model_scores_half_on_commute(real_data, tmp_path, mmt):
    model = toy_trial(real_data / "multi30k-photos", tmp_path)
    done = mmt("contrast", model["model"], "--data", real_data / "commute/en-de")
    assert json.loads(done.stdout)["accuracy"] == 50
