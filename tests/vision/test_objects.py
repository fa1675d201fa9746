"""Detected objects: their files, their links to words, and their controls."""

import base64
import shutil

import numpy as np
import pytest
import torch

from mmt.errors import InputError
from mmt.fusions.gmnmt import links_of
from mmt.store.folders import Store
from mmt.translation.evaluate import other_images
from mmt.trial.data_folder import DataFolder
from mmt.trial.identity import identify
from mmt.vision.classes import grounded, with_usual_words
from mmt.vision.photos import read_photo
from tests.sweeps import Sweep
from tests.toys import TOY, flags, text_file, toy_config, toy_trainer, toy_trial, write_lines
from tests.vision.test_extraction import album as album

DETR_SIDE = {"layers": 1, "ffn_dim": 16, "attention_heads": 2}


def bank_of(world, split="train", **settings):
    return DataFolder(world).features(toy_config(**{"fusion": "gmnmt"} | settings)).banks()[split]


def test_words_are_linked_to_the_objects_that_they_name():
    classes = with_usual_words(["person", "dog", "hot dog", "bench", "N/A"])
    labels = np.array([[1, 0, 0, 2, 3, -1]] * 2)
    links = grounded(["Two men eat a hot dog", "dogs on benches , <mask> cat"], labels, classes)
    assert [[[o for o in word if o >= 0] for word in each] for each in links.tolist()] == [
        [[], [1, 2], [], [], [3], [3]],
        [[0], [], [4], [], [], []],
    ]


@pytest.mark.parametrize("control", ["noise", "matched_noise", "shuffled", "wrong", "mean"])
def test_a_control_changes_all_that_is_seen_and_the_edges(world, control):
    split, banks = DataFolder(world).splits("en-de")["train"], []
    for fusion in ("gmnmt", "dccn"):
        real = bank_of(world, fusion=fusion)
        if control in ("wrong", "mean"):
            translator = toy_trainer(world, fusion=fusion).translator
            wrong, mean = other_images(translator, split, real)
            other = (wrong if control == "wrong" else mean).bank
        else:
            other = bank_of(world, fusion=fusion, features=control)
        assert (other.whole() != real.whole()).any((1, 2)).all()
        assert (other.parts["labels"] != real.parts["labels"]).any((1, 2)).mean() > 0.7
        banks.append((real, other))
    (real, other), (regions, other_regions) = banks
    mask, links = other.parts["mask"], links_of(split.source, other)
    assert (other.whole().any(2) == mask).all() and (mask != real.parts["mask"]).any()
    assert ((other.parts["probabilities"][..., 0] > 0) == mask).all()
    labels = np.where(mask, other.parts["labels"][..., 0], -1)
    assert np.array_equal(links, grounded(split.source, labels, other.classes))
    assert not np.array_equal(links, links_of(split.source, real))
    if control in ("shuffled", "wrong"):  # regions and classes come from one other image
        rows = [(regions.whole() == each).all((1, 2)).argmax() for each in other_regions.whole()]
        assert (other_regions.parts["labels"] == regions.parts["labels"][rows]).all()


def write_tsv(world, with_classes=True):
    """All splits in one file, in another order than their lists."""

    def packed(values, dtype=np.float32):
        return base64.b64encode(np.ascontiguousarray(values, dtype)).decode()

    lines = []
    for name, split in DataFolder(world).splits("en-de").items():
        bank = bank_of(world, name)
        for row, image in enumerate(split.images):
            real = bank.parts["mask"][row]
            labels, likely = (bank.parts[k][row, real, 0] for k in ("labels", "probabilities"))
            classes = [packed(labels, np.int64), packed(likely)] * 2
            size = [200, 400, *classes] if with_classes else [400, 200]
            boxes = packed(bank.parts["boxes"][row, real] * [400, 200, 400, 200])
            vectors = packed(bank[np.array([row])][0, real])
            lines.append([image.removesuffix(".jpg"), *size, real.sum(), boxes, vectors])
    text = ["\t".join(map(str, line)) + "\r" for line in reversed(lines)]
    path = write_lines(world / "features_butd/all.tsv", text)
    shutil.copy(world / "features_detr/classes.txt", path.with_name("objects_vocab.txt"))
    return path


def test_a_tsv_of_bottom_up_attention_equals_our_own_files(own_world):
    path = write_tsv(own_world)
    ours, theirs = (bank_of(own_world, "val", objects=name) for name in ("detr", "butd"))
    assert (ours.whole() == theirs.whole()).all() and ours.classes == theirs.classes
    assert (ours.own["labels"] == theirs.own["labels"]).all()
    np.testing.assert_allclose(theirs.parts["boxes"], ours.parts["boxes"], atol=1e-6)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match=r"all\.tsv, line 128"):
        bank_of(own_world, objects="butd")


def test_graph_files_give_the_edges_of_objects_without_classes(own_world, tmp_path, mmt_grid):
    folder = write_tsv(own_world, with_classes=False).parent
    for fusion in ("gmnmt", "dccn"):
        with pytest.raises(InputError, match="classes"):
            toy_trial(own_world, tmp_path, fusion=fusion, objects="butd")
    for name, split in DataFolder(own_world).splits("en-de").items():
        write_lines(folder / f"{name}.bpe.en", [f"t@@ he{line[3:]}" for line in split.source])
        write_lines(folder / f"{name}.bpe.graph", [f"{i} 0-1 1-1 5-0 5-1" for i in split.images])
    bank, sentences = bank_of(own_world, objects="butd"), ["the a b c d"] * 96
    assert links_of(sentences, bank)[0].tolist() == [[1, -1], *[[-1, -1]] * 3, [0, 1]]
    assert (links_of(["the a b c <mask>"] * 96, bank)[:, 4] == -1).all()
    sweep = Sweep(
        tmp_path,
        own_world,
        products={"fusion": "gmnmt", "objects": "butd"},
        controls=["text_only", "noise"],
    )
    sweep.train_here()
    assert "incomplete: graph files give" in mmt_grid(*sweep.arguments, "--report-only").stdout
    graph = folder / "val.bpe.graph"
    write_lines(graph, graph.read_text().splitlines()[::-1])
    with pytest.raises(InputError, match=r"line 1: its image is 'val-15\.jpg'"):
        bank_of(own_world, objects="butd")
    (folder / "train.bpe.graph").unlink()
    with pytest.raises(InputError, match=r"graph of \w+, but no train\.bpe\.graph"):
        bank_of(own_world, objects="butd")


def test_gmnmt_is_seen_to_use_an_image_that_tells_only_through_its_edges(large_world, tmp_path):
    """All objects look alike, and a woman is just not detected as the person that is named."""
    root = shutil.copytree(large_world, tmp_path / "data")
    for name, split in DataFolder(root).splits("en-de").items():
        objects, classes = (
            root / f"features_detr/{name}-detr-{x}.npy" for x in ("objects", "classes")
        )
        found, is_woman = np.load(classes), [line.startswith("die ") for line in split.target]
        found[is_woman, :, -1] += found[is_woman, :, 0]
        found[is_woman, :, 0] = 0
        np.save(classes, found)
        np.save(objects, np.load(objects).any(2, keepdims=True) * np.ones(4, np.float32))
    keys = {"fusion": "gmnmt", "dropout": 0, "width": 32, "max_epochs": 3, "beam": 1}

    def right_genders(features):
        folder = Store(tmp_path).trial(toy_trial(root, tmp_path, features=features, **keys)["id"])
        wanted = DataFolder(root).splits("en-de")["test"].target
        return [
            np.mean(
                [
                    a[:3] == b[:3]
                    for a, b in zip(folder.translations("test", images), wanted, strict=True)
                ]
            )
            for images in ("right", "wrong-1")
        ]

    (right, wrong), (noise, _) = right_genders("resnet"), right_genders("noise")
    assert right > 0.85 and wrong < 0.65 and noise < 0.65


def test_a_list_of_classes_that_has_shifted_is_refused(own_world):
    path = own_world / "features_detr/classes.txt"
    lines = path.read_text().splitlines()
    for edited in (["name, other words", *lines], ["", *lines], lines[1:]):
        write_lines(path, edited)
        with pytest.raises(InputError, match=f"has {len(lines)} classes"):
            bank_of(own_world)
    write_lines(path, [*lines, ""])
    assert bank_of(own_world).classes[: len(lines)] == tuple(lines)


@pytest.mark.parametrize("fusion", ["gmnmt", "dccn"])
def test_an_id_follows_the_classes_and_their_words(own_world, fusion):
    def id_now():
        return identify(toy_config(fusion=fusion), DataFolder(own_world)).trial

    folder, ids = own_world / "features_detr", [id_now()]
    classes = folder / "classes.txt"
    classes.write_text(classes.read_text().replace("tree", "oak"))
    ids.append(id_now())
    np.save(folder / "val-detr-classes.npy", np.load(folder / "val-detr-classes.npy")[..., ::-1])
    assert len({*ids, id_now()}) == 3
    shutil.rmtree(folder)
    assert "--network detr" in str(
        DataFolder(own_world).missing_features(toy_config(fusion=fusion))
    )


def test_translating_from_files_repeats_the_trial(world, tmp_path, mmt):
    result, source = toy_trial(world, tmp_path, fusion="dccn"), text_file(world, "val", "en")
    start = ["translate", result["model"], "--input", source, "--device", "cpu"]
    start += ["--features", world / "features_resnet50/val-resnet50-patches.npy"]
    assert "--objects" in mmt(*start).stderr
    done = mmt(*start, "--objects", world / "features_detr/val-detr-objects.npy")
    assert done.stdout == (tmp_path / "trials" / result["id"] / "hypotheses/val.txt").read_text()


def test_detr_from_photos_to_a_translation(album, mmt):
    from transformers import DetrConfig, DetrForObjectDetection, DetrImageProcessor, ResNetConfig

    torch.manual_seed(0)
    network = ResNetConfig(embedding_size=8, hidden_sizes=[8, 8], depths=[1, 1])
    sizes = {f"{side}_{k}": v for side in ("encoder", "decoder") for k, v in DETR_SIDE.items()}
    names = {"id2label": {0: "train", 1: "val"}, "num_queries": 6, "d_model": 16, "init_std": 1.0}
    model = DetrForObjectDetection(DetrConfig(backbone_config=network, **sizes, **names)).eval()
    processor = DetrImageProcessor(size={"height": 64, "width": 64})
    for part in (model, processor):
        part.save_pretrained(album / "detector")
    photos = ["--images", album / "photos"]
    extract = ["features", "--data", album, *photos]
    assert "--side is for detr" in mmt(*extract, "--side", 64).stderr
    extract += ["--network", "detr", "--weights", album / "detector"]
    assert not mmt(*extract, "--side", 64).returncode
    assert "found at --side 64" in mmt(*extract, "--side", 96).stderr
    next(album.glob("features_detr/train-*-objects.npy")).unlink()
    assert not mmt(*extract).returncode  # it resumes at the side that it began with

    bank = bank_of(album)
    with torch.no_grad():
        output = model(**processor(read_photo(album / "photos/train 3.jpg"), return_tensors="pt"))
    (found,) = processor.post_process_object_detection(output, 0, [(1, 1)])
    order = found["scores"].argsort(descending=True)[: max(1, (found["scores"] >= 0.5).sum())]
    real = bank.parts["mask"][3]
    assert bank.own["labels"][3, real].tolist() == found["labels"][order].tolist()
    expected = found["boxes"][order].clamp(0, 1), output.last_hidden_state[0, order]
    for ours, theirs in zip((bank.parts["boxes"], bank.whole()), expected, strict=True):
        np.testing.assert_allclose(ours[3, real], theirs, atol=5e-3)

    out, settings = album.parent / f"{album.name}-out", flags(**TOY, fusion="gmnmt")
    assert not mmt("train", "--data", album, "--out", out, *settings).returncode
    (trial,) = out.glob("trials/*/model")
    listed = ["--image-list", album / "image_splits/val.txt", "--input", album / "val.en"]
    done = mmt("translate", trial, *photos, *listed)
    assert done.stdout == (trial.parent / "hypotheses/val.txt").read_text()
