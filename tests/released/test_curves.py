"""Short loss curves of every backbone, fusion and objective, held against those committed.

A failure means that training has changed. If that was meant, raise the `revision` of what changed,
so that its trials get new ids. Then add their curves: `python -m tests.released.test_curves`.
"""

import json
import math
import shutil
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from mmt.store.folders import Store
from mmt.training import averaging
from mmt.trial.demo import write_world
from tests.toys import ROOT, SYSTEMS, toy_trial, write_bert

CURVES = ROOT / "tests/stored/curves.jsonl"
SIZES = {"train": 96, "val": 16, "test": 16}
BERT = "bert"
BERT_KEYS = ("model_type", "vocab_size", "hidden_size", "intermediate_size")
BERT_KEYS += ("num_hidden_layers", "num_attention_heads")
FIGURES = ("train_loss", "valid_loss", "valid_nll", "sampled_reward", "critic_loss", "entropy")
RECIPE = {"dropout": 0.1, "weight_decay": 0.1, "learning_rate": 0.01, "audit_shuffles": 0}
A2C = {"objective": "a2c", "critic_epochs": 1, "joint_epochs": 1, "joint_rate": 0.003}
CASES = [
    *({"backbone": b, "fusion": fusion} | A2C for b, fusion in SYSTEMS),
    {"backbone": "lstm", "fusion": "concat_mlp", "mlp_form": "added"} | A2C,
    {"backbone": "lstm", "fusion": "concat_mlp", "mlp_form": "equal"} | A2C,
    {"fusion": "selective_attention", "image_dropout": 0, "attention_dropout": 0} | A2C,
    {"merges": 30, "batches_per_update": 2, "clip_norm": 0.1, "mask": "colors"},
    {"backbone": "lstm", "batch_sentences": 96, "learning_rate": 0.2, "halve_from_epoch": 1}
    | {"max_epochs": 5},
    {"fusion": "gated", "features": "noise", "feature_norm": "l2"},
    {"fusion": "gated", "features": "matched_noise"},
    {"fusion": "gated", "features": "shuffled", "feature_norm": "standardize"},
    {"fusion": "doubly_attentive", "image_attention": "serial"},
    A2C | {"reward": "0.5*chrf+0.5*rouge_l", "shaping": "terminal", "critic_epochs": 0},
    A2C | {"shaping": "prefix"},
]


def name_of(case):
    return " ".join(f"{key}={value}" for key, value in case.items() if A2C.get(key) != value)


def write_seeded_bert(folder, world):
    """Its bytes enter the id, so they must not depend on the version of transformers."""
    (folder / BERT).mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        write_bert(Path(scratch), world)
        shutil.copy(Path(scratch, "vocab.txt"), folder / BERT)
        config = json.loads(Path(scratch, "config.json").read_text())
        weights = sorted(load_file(Path(scratch, "model.safetensors")).items())
    (folder / BERT / "config.json").write_text(json.dumps({k: config[k] for k in BERT_KEYS}))
    random = np.random.default_rng(0)
    seeded = {k: (random.integers(-99, 99, v.shape) / 128).astype(v.dtype) for k, v in weights}
    save_file(seeded, folder / BERT / "model.safetensors", {"format": "pt"})


def curve_of(case, world, out):
    """With the mean of the last epochs, though this early the last alone would be kept."""
    with patch.object(averaging, "TIE", math.inf):
        result = toy_trial(world, out, **RECIPE | {"bert": str(out / BERT)} | case)
    history = Store(out).trial(result["id"]).history()
    curve = {key: [row[key] for row in history if key in row] for key in FIGURES}
    return result["id"], curve | {"test_nll": [result["scores"]["test"]["nll"]]}


def committed():
    return {row["id"]: row["curve"] for row in map(json.loads, CURVES.read_text().splitlines())}


@pytest.fixture(scope="module")
def out(world, tmp_path_factory):
    folder = tmp_path_factory.mktemp("curves")
    write_seeded_bert(folder, world)
    return folder


@pytest.mark.parametrize("case", CASES, ids=name_of)
def test_a_trial_keeps_its_id_and_its_curve(world, out, case):
    trial, curve = curve_of(case, world, out)
    assert trial in committed(), "The id has changed. If a revision was raised, add the new curve."
    for key, values in committed()[trial].items():
        assert curve[key] == pytest.approx(values, rel=2e-4, abs=1e-5), f"{key}: raise a revision"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, CURVES.open("a") as file:
        known, world = committed(), write_world(Path(scratch, "world"), SIZES)
        write_seeded_bert(Path(scratch), world)
        for case in CASES:
            trial, curve = curve_of(case, world, Path(scratch))
            if trial not in known:
                rounded = {key: [round(x, 6) for x in values] for key, values in curve.items()}
                row = {"format": 1, "case": name_of(case), "id": trial, "curve": rounded}
                print(json.dumps(row), file=file)
