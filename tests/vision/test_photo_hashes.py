"""A photo that is now read otherwise than releases read it must count as another photo."""

import hashlib

import numpy as np
import pytest
from PIL import Image

from mmt.vision.photo_sources import photo_hashes


def saved(folder, brightest, dtype):
    path = folder / f"{brightest}-{np.dtype(dtype)}.tif"
    Image.fromarray(np.array([[0, brightest]], dtype)).save(path)
    return path


def hash_that_releases_stored(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()[:16]


@pytest.mark.parametrize(
    ("brightest", "dtype"),
    [(255, np.uint8), (256, np.uint16), (65_535, np.uint16), (256, np.int32)],
)
def test_a_photo_that_is_read_as_before_keeps_its_hash(tmp_path, brightest, dtype):
    path = saved(tmp_path, brightest, dtype)
    assert photo_hashes([path]) == [hash_that_releases_stored(path)]


@pytest.mark.parametrize(
    ("brightest", "dtype"),
    [(1, np.float32), (1000, np.float32), (255, np.uint16), (1, np.int32), (65_536, np.int32)],
)
def test_a_photo_on_another_scale_gets_another_hash(tmp_path, brightest, dtype):
    path = saved(tmp_path, brightest, dtype)
    # Records of features hold this hash, so it must not change either.
    expected = hashlib.sha256(path.read_bytes() + b"scaled").hexdigest()[:16]
    assert photo_hashes([path]) == [expected] != [hash_that_releases_stored(path)]
