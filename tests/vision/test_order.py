"""No sentence meets the wrong image, whatever happens to the files after extraction."""

import errno
import json
import os
import shutil
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from PIL import Image

from mmt.cli.features import features
from mmt.data.readers.embedded import content_hash
from mmt.data.text import read_lines
from mmt.errors import InputError
from mmt.store.folders import Store
from mmt.support.files import digest
from mmt.trial.data_folder import DataFolder
from mmt.trial.identity import identify
from mmt.trial.kinds import trial_of
from mmt.vision.extraction import recorded_origin
from tests.data import distributed
from tests.toys import feature_file, toy_config, toy_trial, write_lines

VAL = "features_vit/val-vit-avgpool.npy"
BRIEF = {"fusion": "gated", "max_epochs": 1, "output_ratio": 0, "beam": 1}


@pytest.fixture(scope="module")
def extracted(tmp_path_factory):
    distributed.plain(root := tmp_path_factory.mktemp("extracted"))
    vit = distributed.write_vit(tmp_path_factory.mktemp("vit"))
    write_lines(root / "corpus.yaml", ["photos: images", f"weights: {{vit: {vit}}}"])
    features(root, network="vit")
    return root


@pytest.fixture
def root(extracted, tmp_path):
    return shutil.copytree(extracted, tmp_path / "data")


def config(**settings):
    return toy_config(**{"fusion": "gated", "features": "vit"} | settings)


def given(root, split="val", **settings):
    return DataFolder(root).features(config(**settings)).banks()[split].whole()


def told(root, **settings):
    """Why a trial would be refused, if it would."""
    try:
        trial_of(config(**settings), DataFolder(root)).inputs.check(Store(root / "out"))
    except InputError as error:
        return str(error)
    return ""


def reorder(root, order, names=("val.en", "val.de", "image_splits/val.txt")):
    for path in (root / name for name in names):
        write_lines(path, np.array(read_lines(path))[order])


def test_rows_follow_the_names_when_lines_are_reordered_or_removed(root, mmt):
    before = given(root)
    model = toy_trial(root, root / "out", features="vit", **BRIEF)["model"]
    reorder(root, [3, 0, 4, 1])
    np.testing.assert_array_equal(given(root), before[[3, 0, 4, 1]])
    arguments = ["translate", model, "--input", root / "val.en", "--gates"]
    listed = ["--image-list", root / "image_splits/val.txt"]
    from_photos = mmt(*arguments, *listed, "--images", root / "images").stdout
    from_rows = mmt(*arguments, *listed, "--features", root / VAL).stdout
    gates = [
        [json.loads(line)["gates"][0][1] for line in out.splitlines()]
        for out in (from_photos, from_rows)
    ]
    assert len(gates[0]) == 4 and gates[0] == pytest.approx(gates[1], abs=1e-5)
    assert "Error" in (said := mmt(*arguments, "--features", root / VAL).stderr)
    assert "--image-list" in said


def test_a_name_that_was_not_extracted_is_refused(root):
    write_lines(
        root / "image_splits/val.txt", ["500.png", "600.png", "502.png", "503.png", "504.png"]
    )
    with pytest.raises(InputError, match=r"'600\.png' in line 2"):
        given(root)


def test_rows_that_were_reordered_by_hand_too_are_not_reordered_again(root):
    np.save(root / VAL, expected := given(root)[::-1])
    reorder(root, [4, 3, 2, 1, 0])
    with pytest.raises(InputError, match=r"Both .* have changed"):
        given(root)
    (root / f"{VAL}.images.json").unlink()
    np.testing.assert_array_equal(given(root), expected)


def test_features_of_the_first_release_keep_their_id_and_refuse_another_order(root, mmt):
    before, path = identify(config(), DataFolder(root)), root / "features_vit/extraction.json"
    record = json.loads(path.read_text())
    del record["origin"]["revision"]
    for split, rows in distributed.SIZES.items():
        (root / f"features_vit/{split}-vit-avgpool.npy.images.json").unlink()
        names = digest(read_lines(root / f"image_splits/{split}.txt"))
        record["files"][f"{split}-vit-avgpool.npy"] = {"images": names, "rows": rows}
    path.write_text(json.dumps(record))
    assert identify(config(), DataFolder(root)) == before
    assert "Extracting" not in mmt("features", "--data", root, "--network", "vit").stderr
    reorder(root, [1, 0, 2, 3, 4])
    with pytest.raises(InputError, match="in another order"):
        given(root)


def test_other_photos_under_the_same_names_are_refused(root, mmt):
    before = given(root)
    assert "other photos" not in told(root)
    shutil.copy(root / "images/500.png", root / "images/501.png")
    assert "other photos" in told(root) and "501.png" in told(root)
    assert "5 photos of val" in mmt("features", "--data", root, "--network", "vit").stderr
    np.testing.assert_allclose(given(root), before[[0, 0, 2, 3, 4]], atol=1e-5)
    assert "other photos" not in told(root)


@pytest.mark.parametrize("name", [VAL, f"{VAL}.images.json"])
def test_a_cut_file_is_named_and_extracted_again_with_the_same_id(root, mmt, name):
    before = identify(config(), DataFolder(root))
    (root / name).write_bytes((root / name).read_bytes()[:150])
    with pytest.raises(InputError, match=name):
        given(root)
    mmt("features", "--data", root, "--network", "vit")
    assert identify(config(), DataFolder(root)) == before


def test_a_few_boxes_past_their_photo_are_kept_as_a_warning_and_many_refused(root, mmt):
    def extract(count):
        boxes = (f"50{n}#xywh={50 * (n < count)},0,5,8" for n in range(5))
        write_lines(root / "image_splits/val.txt", boxes)
        return mmt("features", "--data", root, "--network", "vit")

    assert (done := extract(3)).returncode == 2 and "3 of 5 boxes reach" in done.stderr
    assert extract(1).returncode == 0
    assert any(
        "1 of 5 boxes" in line for line in trial_of(config(), DataFolder(root)).inputs.warnings
    )


def test_a_transparent_photo_is_seen_on_white_and_its_older_features_are_refused(root, mmt):
    drawing = Image.new("RGBA", (8, 8), (0, 0, 0, 0))
    drawing.paste("black", (0, 0, 4, 4))
    drawing.save(root / "images/500.png")
    drawing = Image.new("RGB", (8, 8), "white")
    drawing.paste("black", (0, 0, 4, 4))
    drawing.save(root / "images/501.png")
    mmt("features", "--data", root, "--network", "vit")
    np.testing.assert_allclose(*given(root)[:2], atol=1e-6)

    record = json.loads((path := root / f"{VAL}.images.json").read_text())
    record["photos"][0] = content_hash((root / "images/500.png").read_bytes())  # as it once was
    path.write_text(json.dumps(record))
    assert "other photos" in told(root)


def test_a_disk_without_room_is_named_and_extraction_goes_on_later(root, mmt, monkeypatch):
    expected = given(root)
    shutil.rmtree(root / "features_vit")
    with monkeypatch.context() as patched:
        patched.setattr(os, "posix_fallocate", Mock(side_effect=OSError(errno.ENOSPC, "")))
        done = mmt("features", "--data", root, "--network", "vit")
    assert done.returncode == 1 and "No space left" in done.stderr
    assert mmt("features", "--data", root, "--network", "vit").returncode == 0
    np.testing.assert_array_equal(given(root), expected)


def test_a_set_that_is_absent_names_its_own_network(root):
    lack = str(DataFolder(root).missing_features(config(features="siglip")))
    assert "mmt features --network siglip" in lack and "ResNet" not in lack


def foreign(root, rows=None):
    """Features from elsewhere, with no record, in a corpus with no image lists."""
    distributed.write_sides(root, "{}.{}")
    (root / "features_resnet50").mkdir()
    for split, count in distributed.SIZES.items():
        values = np.random.default_rng(count).random((count, 4), np.float32)
        np.save(feature_file(root, split), values[np.arange(count) // (rows or 1)])
    return root


def test_foreign_features_that_were_used_in_another_order_are_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("MMT_CACHE", str(tmp_path / "cache"))
    root = foreign(tmp_path / "data")
    assert "another order" not in told(root, features="resnet")
    reorder(root, [1, 0, 2, 3, 4], ["val.en", "val.de"])
    monkeypatch.setenv("MMT_CACHE", str(tmp_path / "fresh cache"))
    assert "sentences of val in another order" in told(root, features="resnet")


def test_equal_rows_are_one_image(tmp_path):
    root = foreign(tmp_path, rows=3)
    for seed in range(5):
        for split in distributed.SIZES:
            wrong = given(root, split, features="shuffled", seed=seed)
            assert (wrong != np.load(feature_file(root, split))).any(1).all()
    assert len(np.unique(given(root, "train", features="noise"), axis=0)) == 8


def test_a_name_with_a_hash_is_an_image_of_its_own(tmp_path):
    root = foreign(tmp_path)
    for split, count in distributed.SIZES.items():
        write_lines(root / f"image_splits/{split}.txt", [f"photo #{n}.jpg" for n in range(count)])
    assert len(np.unique(given(root, features="noise"), axis=0)) == 5
    assert "wrong_image_nll" in toy_trial(root, root / "out", **BRIEF)["scores"]["val"]
    val = DataFolder(root).splits("en-de")["val"]
    assert val.images_digest != digest(val.images)  # which the first release gave it


def test_mscocos_download_and_a_pooling_layers_shape_are_read(tmp_path):
    root = foreign(tmp_path)
    expected = np.load(feature_file(root, "test"))
    for language in ("en", "de"):
        (root / f"test.{language}").rename(root / f"test_2017_mscoco.{language}")
    feature_file(root, "test").unlink()
    np.save(feature_file(root, "test_2017_coco"), expected[:, :, None, None])
    np.testing.assert_array_equal(given(root, "test_2017_mscoco", features="resnet"), expected)


def test_detrs_queries_have_no_class_token(tmp_path):
    root, queries = foreign(tmp_path), torch.rand(24, 100, 4)
    (root / "features_detr").mkdir()
    torch.save(queries, root / "features_detr/train.pth")
    np.testing.assert_allclose(given(root, "train", features="detr"), queries.mean(1), atol=1e-6)
    regions = given(root, "train", features="detr", fusion="selective_attention")
    np.testing.assert_array_equal(regions, queries)


def test_the_manifest_names_the_weights_of_foreign_features(tmp_path):
    write_lines(foreign(tmp_path) / "corpus.yaml", ["weights: {resnet50: IMAGENET1K_V1}"])
    assert recorded_origin(tmp_path, "resnet") == {"network": "resnet", "weights": "IMAGENET1K_V1"}


def test_a_changed_video_is_pooled_again_under_a_new_id(tmp_path):
    distributed.vatex(tmp_path)
    settings, path = {"pair": "en-zh", "features": "i3d"}, tmp_path / "features_i3d/600.npy"
    before, status = identify(config(**settings), DataFolder(tmp_path)), path.stat()
    np.save(path, frames := np.load(path) + 1)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))  # as `cp -p` and rsync leave it
    np.testing.assert_array_equal(given(tmp_path, **settings), frames.max(1).repeat(5, 0))
    assert identify(config(**settings), DataFolder(tmp_path)).trial != before.trial
