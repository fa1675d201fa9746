"""Feature layouts and controls. Above all, no sentence may meet another's image."""

import json
import shutil

import h5py
import hdf5plugin
import numpy as np
import pytest
import torch

from mmt.errors import InputError
from mmt.trial.data_folder import DataFolder
from mmt.vision.sources import Normalizer
from tests.toys import (
    TOY,
    feature_file,
    flags,
    history_of,
    text_file,
    toy_config,
    toy_trainer,
    toy_trial,
    write_lines,
)

SIZES = {"train": 60, "val": 9, "test_2016_flickr": 11}
THEIR_NAMES = dict(zip(SIZES, ["train", "valid", "test"], strict=True))
WIDTH = 6


def numbered(root):
    """Each sentence names its row, and has a length that sorting will move it by."""
    for split, count in SIZES.items():
        lines = [f"row{row} " + "x " * (row * 7 % 11) for row in range(count)]
        write_lines(root / f"{split}.en", lines), write_lines(root / f"{split}.de", lines)
    (root / "features_resnet50").mkdir()
    return root


def values(split):
    """Pooled (N, F) and regional (N, 4, F) features, exact in float16, that name their row."""
    tokens = np.random.default_rng(SIZES[split]).integers(1, 9, (SIZES[split], 5, WIDTH)) / 8
    tokens[:, :, 0] = np.arange(SIZES[split])[:, None] / 64
    return tokens[:, 0].astype(np.float32), tokens[:, 1:].astype(np.float32)


def as_multi30k(root, layer="res4frelu"):
    for split in SIZES:
        pooled, regions = values(split)
        np.save(feature_file(root, split), pooled.astype(np.float16))
        grid = regions.reshape(-1, 2, 2, WIDTH).transpose(0, 3, 1, 2)
        np.save(feature_file(root, split, layer), grid.astype(np.float16))


def as_p1(root):
    np.save(root / "resnet50-avgpool.npy", np.concatenate([values(split)[0] for split in SIZES]))


def as_fairseq_mmt(root):
    for split, name in THEIR_NAMES.items():
        pooled, regions = values(split)
        torch.save(torch.tensor(np.hstack([pooled[:, None], regions])), root / f"{name}.pth")


def as_hdf5(root):
    for split, name in THEIR_NAMES.items():
        pooled, regions = values(split)
        with h5py.File(root / f"flickr30k_{name}_resnet50_cnn_features.hdf5", "w") as file:
            flat = regions.reshape(len(regions), -1)
            file.create_dataset("global_feats", data=pooled, **hdf5plugin.Blosc())
            file.create_dataset("local_feats", data=flat, **hdf5plugin.Blosc())


REGIONAL = [as_multi30k, lambda root: as_multi30k(root, "res4f_relu"), as_fairseq_mmt, as_hdf5]
LAYOUTS = {"gated": [*REGIONAL, as_p1], "selective_attention": REGIONAL}


@pytest.mark.parametrize("fusion", LAYOUTS)
def test_every_layout_gives_the_same_losses(tmp_path, fusion):
    outcomes = []
    for number, write in enumerate(LAYOUTS[fusion]):
        write(root := numbered(tmp_path / str(number)))
        (root / "corpus.yaml").write_text("overlap: true")
        result = toy_trial(root, root / "out", fusion=fusion, max_epochs=1)
        outcomes.append((history_of(result), result["scores"]))
    assert all(outcome == outcomes[0] for outcome in outcomes)


@pytest.mark.parametrize(("fusion", "write"), [(f, w) for f in LAYOUTS for w in LAYOUTS[f]])
def test_each_sentence_meets_its_own_image_after_filtering_and_sorting(tmp_path, fusion, write):
    write(root := numbered(tmp_path))
    trainer = toy_trainer(root, fusion=fusion, max_training_tokens=8)
    examples, random = trainer.learner.examples, np.random.default_rng(0)
    assert 30 < len(trainer.rows) < 60
    for split, part, rows in (
        ("train", examples, random.permutation(trainer.rows)),
        ("val", trainer.validation, None),
    ):
        for batch in map(part.batch, part.plan(40, None, rows)):
            for side in (batch.source, batch.target):
                named = [int(trainer.translator.codec.source.tokens[i][3:]) for i in side[:, 0]]
                expected = values(split)[fusion != "gated"][named]
                np.testing.assert_array_equal(batch.inputs["image"], expected)


class Booby:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_nothing_in_a_feature_file_is_executed(tmp_path, mmt):
    root, sprung = numbered(tmp_path), tmp_path / "sprung"
    torch.save(Booby(sprung), root / "train.pth")
    assert "train.pth must hold one contiguous tensor" in mmt("check", "--data", root).stdout
    np.save(feature_file(root, "train"), np.array([Booby(sprung)]), allow_pickle=True)
    assert "not a whole .npy array of numbers" in mmt("check", "--data", root).stdout
    assert not sprung.exists()


def with_row(value):
    return lambda array: np.where(np.arange(len(array))[:, None] == 4, value, array)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda array: array[1:], "has 15 rows, but val has 16 lines"),
        (lambda array: array[:, :8], "has shape (16, 8), but"),
        (lambda array: array[:, None], "pooled features need (N, F)"),
        (with_row(0), "the first for line 5"),
        (with_row(np.nan), "the first for line 5"),
    ],
)
def test_faulty_features_are_refused_before_ray(own_world, tmp_path, mmt_grid, spoil, message):
    path = feature_file(own_world, "val")
    np.save(path, spoil(np.load(path)))
    done = mmt_grid("--space", "demo", "--data", own_world, "--out", tmp_path / "out")
    assert done.returncode == 2 and str(path) in done.stderr and message in done.stderr


def test_pooled_features_never_stand_in_for_regions(own_world, tmp_path, mmt):
    arguments = ["train", "--data", own_world, "--out", tmp_path, "--set=fusion=doubly_attentive"]
    shutil.copy(feature_file(own_world, "train"), feature_file(own_world, "train", "patches"))
    assert "has shape (96, 64); regions features need (N, R, F)" in mmt(*arguments).stderr
    shutil.rmtree(own_world / "features_resnet50")
    done = mmt(*arguments)
    wanted = ("train-resnet50-res5crelu.npy", "(96, 49, 2048)", "mmt fetch", "mmt features")
    assert done.returncode == 2 and all(part in done.stderr for part in wanted)
    assert json.loads(mmt(*arguments, "--dry-run").stdout)["id"] is None


def test_a_test_set_without_features_leaves_a_gap(own_world, tmp_path, mmt):
    for language in ("en", "de"):
        shutil.copy(text_file(own_world, "test", language), text_file(own_world, "test2", language))
    done = mmt("train", "--data", own_world, "--out", tmp_path, *flags(**TOY, fusion="gated"))
    result = json.loads(done.stdout)
    assert list(result["scores"]) == ["val", "test"] and result["without_features"] == ["test2"]


def banks(root, **settings):
    return DataFolder(root).features(toy_config(**{"fusion": "gated"} | settings)).banks()


@pytest.mark.parametrize(
    ("fusion", "shape"), [("gated", (2048,)), ("doubly_attentive", (49, 2048))]
)
def test_noise_is_fixed_by_image_and_seed_and_needs_no_image(own_world, fusion, shape):
    shutil.rmtree(own_world / "features_resnet50")
    first, again, other = (
        banks(own_world, fusion=fusion, features="noise", seed=seed)["val"] for seed in (1, 1, 2)
    )
    whole = first.whole()
    assert whole.shape == (16, *shape)
    assert (whole.mean(), whole.std()) == pytest.approx((1, 1), abs=0.02)
    np.testing.assert_array_equal(again[np.array([9, 2])], whole[[9, 2]])
    assert (other.whole() != whole).mean() > 0.99 and (whole[0] != whole[1]).mean() > 0.99


def test_matched_noise_has_the_real_moments(large_world):
    real, fake = (
        banks(large_world, features=f)["train"].whole() for f in ("resnet", "matched_noise")
    )
    np.testing.assert_allclose(fake.mean(0), real.mean(0), atol=0.03)
    np.testing.assert_allclose(fake.std(0), real.std(0), rtol=0.06)
    assert abs(np.corrcoef(fake[:, 0], real[:, 0])[0, 1]) < 0.06


def test_shuffled_features_are_a_derangement_within_each_split(world):
    real = banks(world)
    for split, bank in banks(world, features="shuffled").items():
        same = (bank.whole()[:, None] == real[split].whole()).all(2)
        assert (same.sum(0) == 1).all() and (same.sum(1) == 1).all() and not same.diagonal().any()


def test_feature_norms(world):
    train, val = (banks(world)[split] for split in ("train", "val"))
    expected = (val.whole() - train.whole().mean(0)) / train.whole().std(0)
    standardized = val.mapped(Normalizer.fit("standardize", train)).whole()
    np.testing.assert_allclose(standardized, expected, atol=1e-5)
    lengths = np.linalg.norm(val.mapped(Normalizer.fit("l2", train)).whole(), axis=1)
    np.testing.assert_allclose(lengths, 1, atol=1e-6)


def test_a_misspelt_control_is_not_taken_for_a_missing_set(world):
    with pytest.raises(InputError, match="Did you mean 'noise'"):
        banks(world, features="nosie")
