"""Features as `features/<split>.npy`, and photos that can be linked to."""

import numpy as np
import pytest

from mmt.errors import InputError
from mmt.trial.data_folder import DataFolder
from mmt.vision.photo_sources import PhotoSource
from tests.data.distributed import SIZES, write_folder, write_sides, write_zip


def write_features(root, *shape):
    write_sides(root, "{}.{}", list(SIZES))
    (root / "features").mkdir()
    random = np.random.default_rng(0)
    arrays = {split: random.random((size, *shape), np.float32) for split, size in SIZES.items()}
    for split, array in arrays.items():
        np.save(root / f"features/{split}.npy", array)
    return arrays


def read(root, kind, name="resnet"):
    files = DataFolder(root).files("en-de", name, kind)
    return {split: file.bank()[np.arange(file.shape[0])] for split, file in files.items()}


def test_vectors_are_the_default_set_and_give_no_regions(tmp_path):
    arrays = write_features(tmp_path, 8)
    np.testing.assert_equal(read(tmp_path, "pooled"), arrays)
    assert not read(tmp_path, "regions") and not read(tmp_path, "pooled", "vit")


def test_regions_are_pooled_by_their_mean(tmp_path):
    arrays = write_features(tmp_path, 3, 8)
    np.testing.assert_equal(read(tmp_path, "regions"), arrays)
    np.testing.assert_equal(read(tmp_path, "pooled")["val"], arrays["val"].mean(1))


def test_a_file_with_too_few_rows_is_refused(tmp_path):
    arrays = write_features(tmp_path, 8)
    np.save(tmp_path / "features/val.npy", arrays["val"][1:])
    with pytest.raises(InputError, match="has 4 rows, but val has 5 lines"):
        read(tmp_path, "pooled")


def test_only_a_photo_in_a_folder_has_a_file(tmp_path):
    files = {"a/dog.jpg": b"1", "a/cat.jpg": b"2", "b/cat.jpg": b"3"}
    folder = write_folder(tmp_path / "images", files)
    dog, cat = PhotoSource.at([folder]).photos(["dog", "cat"])
    assert dog.file == folder / "a/dog.jpg"
    with pytest.raises(InputError, match="which differ"):
        _ = cat.file
    (packed,) = PhotoSource.at([write_zip(tmp_path / "images.zip", files)]).photos(["dog"])
    assert packed.file is None
