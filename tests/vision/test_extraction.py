"""`mmt features`, against plain torchvision and transformers. Most weights are random."""

import json
import shutil
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from torchvision import transforms
from torchvision.models import resnet50
from torchvision.models.feature_extraction import create_feature_extractor

from mmt import api
from mmt.errors import InputError
from mmt.support import hub
from mmt.vision import extraction
from mmt.vision.photos import read_photo
from tests.toys import SYSTEMS, feature_file, toy_config, toy_trial, write_lines

SPLITS = {"train": 5, "val": 2}
PLAIN = transforms.Compose(
    [
        transforms.Resize(256),
        transforms.CenterCrop(224),
        transforms.ToTensor(),
        transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    ]
)


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    torch.manual_seed(0)
    path = tmp_path_factory.mktemp("resnet") / "weights.pth"
    torch.save(resnet50(zero_init_residual=True).state_dict(), path)
    return path


def blotches(seed):
    pixels = np.random.default_rng(seed).integers(256, size=(3, 4, 3), dtype=np.uint8)
    return Image.fromarray(pixels).resize((320, 240), Image.Resampling.BICUBIC)


@pytest.fixture
def album(tmp_path):
    (tmp_path / "photos").mkdir()
    for split, count in SPLITS.items():
        names = [f"{split} {row}.jpg" for row in range(count)]
        for row, name in enumerate(names):
            blotches([count, row]).save(tmp_path / "photos" / name)
        write_lines(tmp_path / f"image_splits/{split}.txt", [f"{name}#1" for name in names])
        for language in ("en", "de"):
            write_lines(tmp_path / f"{split}.{language}", names)
    return tmp_path


@pytest.fixture
def extract(album, mmt):
    return lambda *more: mmt("features", "--data", album, "--images", album / "photos", *more)


def photos_of(album, split):
    return [Image.open(album / f"photos/{split} {row}.jpg") for row in range(SPLITS[split])]


@pytest.mark.parametrize(("regions", "block"), [("res4f", "layer3"), ("res5c", "layer4")])
@torch.no_grad()
def test_resnet_features_equal_a_plain_pass(album, weights, extract, regions, block):
    assert extract("--weights", weights, "--regions", regions).returncode == 0
    network = resnet50().eval()
    network.load_state_dict(torch.load(weights))
    pixels = torch.stack([PLAIN(photo) for photo in photos_of(album, "val")])
    expected = create_feature_extractor(network, ["flatten", block])(pixels)
    for layer, node in {"avgpool": "flatten", f"{regions}relu": block}.items():
        stored = np.load(feature_file(album, "val", layer))
        np.testing.assert_allclose(stored, expected[node], rtol=1e-3, atol=1e-5)
    origin = json.loads((album / "features_resnet50/extraction.json").read_text())["origin"]
    assert origin["weights"] == str(weights) and "centre crop" in origin["preprocessing"]


@pytest.mark.parametrize("network", ["vit", "clip", "siglip"])
@torch.no_grad()
def test_transformer_features_equal_a_plain_pass_and_train(album, extract, network):
    import transformers as hf

    small = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    vision = small | {"intermediate_size": 8, "patch_size": 112}
    if network == "vit":
        model, processor = hf.ViTModel(hf.ViTConfig(**vision)).eval(), hf.ViTImageProcessor()
    elif network == "siglip":
        config = hf.SiglipConfig(text_config=small | {"intermediate_size": 8}, vision_config=vision)
        model, processor = hf.SiglipModel(config).eval(), hf.SiglipImageProcessor()
    else:
        config = hf.CLIPConfig(text_config=small, vision_config=vision)
        model, processor = hf.CLIPModel(config).eval(), hf.CLIPImageProcessor()
    model.save_pretrained(album / "network"), processor.save_pretrained(album / "network")
    done = extract("--network", network, "--weights", album / "network", "--regions", "patches")
    assert f"features={network}" in done.stdout

    pixels = processor(images=photos_of(album, "val"), return_tensors="pt")
    output = model(**pixels) if network == "vit" else model.get_image_features(**pixels)
    pooled = output.last_hidden_state[:, 0] if network == "vit" else output.pooler_output
    assert pooled.shape == (2, 512 if network == "clip" else 8)
    for layer, expected in {"avgpool": pooled, "patches": output.last_hidden_state[:, -4:]}.items():
        stored = np.load(album / f"features_{network}/val-{network}-{layer}.npy")
        np.testing.assert_allclose(stored, expected, atol=2e-3)
    with torch.enable_grad():
        result = toy_trial(album, album / "out", fusion="selective_attention", features=network)
    assert result["status"] == "done"


def test_photos_are_read_as_a_person_sees_them(tmp_path):
    photo, exif = blotches(0), Image.Exif()
    exif[0x0112] = 6  # shown turned a quarter clockwise
    photo.rotate(90, expand=True).save(tmp_path / "turned.jpg", exif=exif, quality=95)
    photo.convert("CMYK").save(tmp_path / "cmyk.jpg", quality=95)
    photo.convert("RGBA").save(tmp_path / "png named.jpg", "png")
    grey = photo.convert("L")
    grey.save(tmp_path / "grey.png")
    Image.fromarray(np.asarray(grey).astype(np.uint16) * 257).save(tmp_path / "grey 16.png")
    for path in tmp_path.iterdir():
        expected = np.asarray(grey.convert("RGB") if "grey" in path.name else photo, float)
        assert abs(np.asarray(read_photo(path)) - expected).mean() < 2, path


def test_bad_photos_are_listed_together_and_never_become_zeros(album, weights, extract):
    (album / "photos/train 1.jpg").unlink()
    cut = album / "photos/train 3.jpg"
    cut.write_bytes(cut.read_bytes()[:2000])
    done = extract("--weights", weights)
    assert done.returncode == 2
    assert "train 1.jpg: missing" in done.stderr and "train 3.jpg: unreadable" in done.stderr
    assert feature_file(album, "val").exists() and not feature_file(album, "train").exists()


def test_extraction_resumes_and_never_mixes_weights(album, weights, extract, monkeypatch):
    seen, real = [], extraction.features_of

    def stop_once(paths, extractor):
        seen.append(paths[0].name)
        if len(seen) == 2:
            raise KeyboardInterrupt
        return real(paths, extractor)

    monkeypatch.setattr(extraction, "BATCH_PHOTOS", 3)
    monkeypatch.setattr(extraction, "features_of", stop_once)
    assert extract("--weights", weights).returncode and not feature_file(album, "train").exists()
    assert extract("--weights", weights).returncode == extract("--weights", weights).returncode == 0
    assert seen == ["train 0.jpg", "train 3.jpg", "train 3.jpg", "val 0.jpg"]
    assert "Choose another --name" in extract("--weights", "other").stderr

    resumed = np.load(feature_file(album, "train"))
    shutil.rmtree(album / "features_resnet50")
    extract("--weights", weights)
    np.testing.assert_array_equal(resumed, np.load(feature_file(album, "train")))


def test_a_model_translates_photos_as_it_does_their_features(album, weights, extract, mmt):
    extract("--weights", weights)
    model = toy_trial(album, album / "out", fusion="gated")["model"]
    arguments = ["translate", model, "--input", album / "val.en", "--gates"]
    photos = ["--images", album / "photos", "--image-list", album / "image_splits/val.txt"]
    done = mmt(*arguments, *photos)
    assert done.stdout.count("\n") == 2
    assert done.stdout == mmt(*arguments, "--features", feature_file(album, "val")).stdout
    loaded, lines = api.load(model), (album / "val.en").read_text().splitlines()
    stored = loaded.translate(lines, np.load(feature_file(album, "val")), gates=True)
    assert (
        loaded.translate(lines, photos=[album / "photos" / n for n in lines], gates=True) == stored
    )
    with pytest.raises(InputError, match="absent"):
        loaded.translate(lines, photos=["absent.jpg"] * 2)


@pytest.mark.slow
def test_real_photos_equal_a_plain_pass_and_every_system_runs(real_data, bert, tmp_path, mmt):
    """It downloads the default weights from the hub."""
    source, name = real_data / "multi30k-photos", "timm/resnet50.tv_in1k"
    data = tmp_path / "copy"
    shutil.copytree(source / "data", data / "data")
    where = ["--data", data, "--images", source / "images"]
    assert mmt("features", *where, "--regions", "res5c").returncode == 0
    assert "Extracting" not in mmt("features", *where, "--weights", name).stderr

    network = resnet50().eval()
    network.load_state_dict(load_file(hub.weights_file(name)))
    names = (source / "data/task1/image_splits/val.txt").read_text().split()
    pixels = torch.stack([PLAIN(Image.open(source / "images" / n).convert("RGB")) for n in names])
    with torch.no_grad():
        expected = create_feature_extractor(network, ["flatten", "layer4"])(pixels)
    for layer, node in {"avgpool": "flatten", "res5crelu": "layer4"}.items():
        stored = np.load(feature_file(data, "val", layer))
        np.testing.assert_allclose(stored, expected[node], rtol=1e-3, atol=1e-4)

    brief = {"bert": bert, "max_epochs": 1, "output_ratio": 0}
    for (backbone, fusion), objective in product(SYSTEMS, ["mle", "a2c"]):
        keys = {"fusion": fusion, "backbone": backbone, "objective": objective}
        if "objects" in toy_config(**keys).flat():  # those come from a detector
            continue
        result = toy_trial(data, tmp_path / "out", **keys, **brief)
        translations = Path(result["folder"], "hypotheses/test_2016_flickr.txt").read_text()
        assert result["status"] == "done" and translations.count("\n") == 50, keys
