"""Features in a file for each photo, and photos with more than eight bits."""

import numpy as np
import pytest
from PIL import Image

from mmt.errors import InputError
from mmt.trial.data_folder import DataFolder
from mmt.vision.photos import read_photo
from tests.toys import write_lines

REGIONS = np.random.default_rng(0).random((3, 9, 5), np.float32)  # of three photos


def read(root, kind, stored, file_name="{}.jpg.npy", lines=(0, 1, 2, 1)):
    (root / "features_resnet50").mkdir(exist_ok=True)
    for number, regions in enumerate(REGIONS):
        np.save(root / "features_resnet50" / file_name.format(number), stored(regions))
    for split in ("train", "val"):
        write_lines(root / f"image_splits/{split}.txt", [f"{number}.jpg" for number in lines])
        for language in ("en", "de"):
            write_lines(root / f"{split}.{language}", ["a b ."] * len(lines))
    return DataFolder(root).files("en-de", "resnet", kind).get("train")


@pytest.mark.parametrize("file_name", ["{}.jpg.npy", "{}.npy"])
@pytest.mark.parametrize(
    "stored",
    [
        lambda regions: regions,
        lambda regions: regions[None],
        lambda regions: regions.reshape(3, 3, 5),
        lambda regions: regions.T.reshape(5, 3, 3),
        lambda regions: regions.T.reshape(1, 5, 3, 3),
    ],
)
def test_a_photos_file_gives_its_regions_and_their_mean(tmp_path, stored, file_name):
    expected = REGIONS[[0, 1, 2, 1]]
    regions, pooled = (read(tmp_path, kind, stored, file_name) for kind in ("regions", "pooled"))
    np.testing.assert_array_equal(regions.bank().whole(), expected)
    np.testing.assert_allclose(pooled.bank().whole(), expected.mean(1), rtol=1e-6)


def test_one_vector_a_photo_gives_no_regions_and_an_oblong_map_is_refused(tmp_path):
    assert read(tmp_path, "pooled", lambda regions: regions[0]).shape == (4, 5)
    assert read(tmp_path, "regions", lambda regions: regions[0]) is None
    with pytest.raises(InputError, match="a square map"):
        read(tmp_path, "pooled", lambda regions: regions[:8].reshape(2, 4, 5))


def test_the_hashes_of_rows_follow_a_changed_list(tmp_path):
    first, second = (
        read(tmp_path, "pooled", np.asarray, lines=lines).row_hashes
        for lines in ([0, 0, 1], [0, 1, 1])
    )
    assert first[0] == first[1] != first[2] and second[0] != second[1] == second[2]


@pytest.mark.parametrize(
    ("dtype", "white"),
    [(np.float32, 1), (np.float32, 255), (np.float32, 65535), (np.int32, 255), (np.uint16, 65535)],
)
def test_deep_grey_is_scaled_to_eight_bits(tmp_path, dtype, white):
    levels = np.array([[0, 0.2, 1]]) * white
    Image.fromarray(levels.astype(dtype)).save(tmp_path / "a.tif")
    assert np.asarray(read_photo(tmp_path / "a.tif"))[0, :, 0].tolist() == [0, 51, 255]


@pytest.mark.parametrize("level", [-0.5, 1e6, np.nan])
def test_grey_levels_of_no_known_scale_are_refused(tmp_path, level):
    Image.fromarray(np.array([[0.5, level]], np.float32)).save(tmp_path / "a.tif")
    with pytest.raises(InputError, match="black and white are not known"):
        read_photo(tmp_path / "a.tif")
