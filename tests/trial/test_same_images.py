"""An image is known by its content, whatever it is called and whichever split it is in."""

import shutil

import numpy as np
import pytest

from mmt.data.text import read_lines
from mmt.errors import InputError
from mmt.store.folders import Store
from mmt.trial.data_folder import DataFolder
from mmt.trial.held_out import with_test_sentences
from mmt.trial.identity import identify
from mmt.vision.same_images import names_by_content
from tests.toys import feature_file, toy_config, toy_trial, write_lines

SPLITS = ("train", "val", "test")
LISTS = "data/task1/image_splits"


def show(root, **images):
    """Give each line of these splits the random features of the image with its number."""
    rows = np.random.default_rng(0).random((200, 64), np.float32)
    for split, numbers in images.items():
        np.save(feature_file(root, split), rows[list(numbers)])


def delivered(root, features, seed=1):
    """What each line is given, as bytes, with the splits end to end."""
    config = toy_config(fusion="gated", features=features, seed=seed)
    banks = DataFolder(root).features(config).banks()
    return [row.tobytes() for split in SPLITS for row in banks[split].whole()]


def identity(root, **keys):
    return identify(toy_config(fusion="gated", **keys), DataFolder(root))


def test_any_chain_of_equal_names_and_hashes_is_one_image():
    names = ["a", "b", "c", "c", "d", "e"]
    photos = ["1", "2", "3", "2", "", ""]
    rows = ["x", "y", "x", "z", "v", "w"]
    assert names_by_content(names, photos, rows) == ["a", "a", "a", "a", "d", "e"]


@pytest.mark.parametrize("has_lists", [True, False])
@pytest.mark.parametrize("control", ["noise", "matched_noise", "shuffled"])
@pytest.mark.parametrize("test", [range(40, 56), [0] + [100] * 15, [*range(15), 100]])
def test_a_control_treats_equal_images_alike_in_every_split(own_world, has_lists, control, test):
    if not has_lists:
        shutil.rmtree(own_world / LISTS)
    show(own_world, train=[row // 2 for row in range(96)], val=range(44, 60), test=test)
    real, given = delivered(own_world, "resnet"), delivered(own_world, control)
    assert len(set(zip(real, given, strict=True))) == len(set(real))
    assert all(image != other for image, other in zip(real, given, strict=True))
    assert len(set(given[:96])) == 48
    assert control != "shuffled" or set(given) <= set(real)


def test_a_shuffle_takes_an_images_objects_from_the_split_that_has_them(own_world):
    names = read_lines(own_world / LISTS / "test.txt")
    write_lines(own_world / LISTS / "test.txt", ["train-5.jpg", *names[1:]])
    config = toy_config(fusion="gmnmt", features="shuffled:detr")
    banks = DataFolder(own_world).features(config).banks()
    train, test = banks["train"], banks["test"]
    np.testing.assert_array_equal(test.whole()[0], train.whole()[5])
    for name, part in test.parts.items():
        np.testing.assert_array_equal(part[0], train.parts[name][5])


@pytest.mark.parametrize("has_lists", [True, False])
def test_copies_are_held_out_together_by_every_trial(own_world, has_lists):
    if not has_lists:
        shutil.rmtree(own_world / LISTS)
    show(own_world, train=[row % 32 for row in range(96)])
    data = with_test_sentences(DataFolder(own_world), 30)
    assert len(data.splits("en-de")["held_out"]) == 15
    banks = data.features(toy_config(fusion="gated")).banks()
    assert not set(banks["train"].row_hashes()) & set(banks["held_out"].row_hashes())


def test_a_second_set_whose_copies_would_be_parted_is_refused(own_world):
    (own_world / "features_mine").mkdir()
    np.save(own_world / "features_mine/train-mine-avgpool.npy", np.tile(np.eye(32), (3, 1)))
    data = with_test_sentences(DataFolder(own_world), 30)
    with pytest.raises(InputError, match="whole images cannot be held out"):
        data.features(toy_config(fusion="gated", features="mine"))


def test_a_copy_is_no_wrong_image_and_the_user_is_told_of_those_in_training(
    own_world, tmp_path, mmt
):
    show(own_world, train=range(96), test=[0] * 8 + [100] * 8)
    result = toy_trial(own_world, tmp_path, fusion="gated", max_epochs=1)
    figures = Store(tmp_path).trial(result["id"]).figures()["test"]
    assert figures.wrong_rows[0].tolist() == [8] * 8 + [0] * 8
    assert figures.groups.tolist() == [0] * 8 + [8] * 8
    done = mmt("check", "--data", own_world)
    assert "1 of 2 images in test are also in train" in done.stdout + done.stderr


def test_a_copy_of_a_test_image_is_not_retrieved(own_world):
    show(own_world, train=[7, *range(1, 96)], test=[7, *range(100, 115)])
    assert DataFolder(own_world).held_out("en-de") == ["train-0.jpg", "train-7.jpg"]


def test_only_the_trials_that_copies_change_get_new_ids(own_world):
    """Noise has no hash of the features in its id, so the copies alone must change that."""
    before = identity(own_world, features="noise")
    show(own_world, train=range(96), test=range(100, 116))
    assert identity(own_world, features="noise") == before
    show(own_world, test=[0, *range(101, 116)])
    after = identity(own_world, features="noise")
    assert after.trial != before.trial and after.stages == before.stages

    show(own_world, train=[1, *range(1, 96)])
    assert identity(own_world, features="noise").stages != before.stages
    names_digest = DataFolder(own_world).splits("en-de")["train"].images_digest
    assert identity(own_world).data["train"]["features"][0] == names_digest
