"""`min_test_sentences`: a part of the training set that is judged on, and never learned from."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from mmt.data.text import read_lines
from mmt.trial.data_folder import DataFolder
from mmt.trial.held_out import with_test_sentences
from tests.toys import feature_file, history_of, text_file, toy_config, toy_trial, write_lines


def parted(root, wanted):
    return with_test_sentences(DataFolder(root), wanted)


def test_whole_images_go_with_their_features_and_at_most_a_fifth(own_world):
    names = [f"{row // 3}.jpg" for row in range(96)]
    write_lines(own_world / "data/task1/image_splits/train.txt", names)
    features = np.load(feature_file(own_world, "train"))[::3].repeat(3, 0)
    np.save(feature_file(own_world, "train"), features)
    data = parted(own_world, 26)
    train, held = (data.splits("en-de")[name] for name in ("train", "held_out"))
    assert (len(train), len(held)) == (84, 12) and not {*train.images} & {*held.images}
    bank = data.features(toy_config(fusion="gated")).banks()["held_out"]
    np.testing.assert_array_equal(bank.whole(), features[list(map(names.index, held.images))])
    assert data.splits("de-en")["held_out"].source == held.target
    assert len(parted(own_world, 5000).splits("en-de")["held_out"]) == 18
    assert "held_out" not in parted(own_world, 16).splits("en-de")


@pytest.mark.parametrize("fusion", ["gated", "uvr", "rmmt"])
def test_nothing_learns_from_it(world, bert, tmp_path, fusion):
    """Other words and features in those rows change no subword, no retrieval and no weight."""
    images = DataFolder(world).splits("en-de")["train"].images
    rows = list(map(images.index, parted(world, 30).splits("en-de")["held_out"].images))
    other = shutil.copytree(world, tmp_path / "other")
    for language in ("en", "de"):
        lines = read_lines(path := text_file(other, "train", language))
        write_lines(path, (f"zebra quux{n} ." if n in rows else x for n, x in enumerate(lines)))
    features = np.load(feature_file(other, "train"))
    features[rows] = features[rows[::-1]] + 1
    np.save(feature_file(other, "train"), features)

    keys = {"fusion": fusion, "bert": bert, "merges": 50, "min_test_sentences": 30}
    first, second = (
        toy_trial(root, tmp_path / f"out-{root.name}", **keys) for root in (world, other)
    )
    assert history_of(first) == history_of(second)
    assert first["scores"]["test"] == second["scores"]["test"]
    assert first["scores"]["held_out"]["nll"] != second["scores"]["held_out"]["nll"]
    assert len(read_lines(Path(first["folder"], "hypotheses/held_out.txt"))) == len(rows) == 14


def test_a_test_set_without_images_does_not_count(own_world):
    for language in ("en", "de"):
        shutil.copy(text_file(own_world, "test", language), text_file(own_world, "test2", language))

    def held():
        return parted(own_world, 26).splits("en-de").get("held_out")

    with_features = held()
    assert len(with_features) == 10
    shutil.rmtree(own_world / "features_resnet50")
    shutil.rmtree(own_world / "features_detr")
    assert held() is None  # with no images anywhere, both test sets are judged
    (own_world / "images").mkdir()
    for name in ("train-0.jpg", "val-0.jpg", "test-0.jpg"):
        Image.new("RGB", (4, 4)).save(own_world / "images" / name)
    assert held().source == with_features.source  # so extracting features changes nothing
