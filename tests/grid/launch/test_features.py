"""Features as a step of the grid."""

import shutil
from dataclasses import asdict

import pytest
from PIL import Image

from mmt.support.files import write_json
from tests.sweeps import Sweep
from tests.toys import feature_file


@pytest.fixture
def pictured(own_world):
    """Photos beside the features."""
    (own_world / "images").mkdir()
    for lines in own_world.rglob("image_splits/*.txt"):
        for row, name in enumerate(lines.read_text().split()):
            Image.new("RGB", (8, 8), (row, 2 * row, len(name))).save(own_world / "images" / name)
    return own_world


def remove_features(world):
    shutil.rmtree(feature_file(world, "train").parent)


def test_only_what_the_photos_can_give_is_wanted(pictured, tmp_path):
    sweep = Sweep(tmp_path, pictured, products={"fusion": "doubly_attentive"})

    def wanted(**overrides):
        (cell,) = (plan := sweep.plan(**overrides)).cells
        return list(map(str, plan.to_extract)), cell.missing_features

    assert wanted() == ([], None)
    assert wanted(fusion="gated", features="clip")[0] == ["pooled 'clip' features"]
    sets, lack = wanted(features="mine")
    assert not sets and "gives 'mine' no `weights`" in lack

    feature_file(pictured, "train", "patches").unlink()
    sets, lack = wanted()  # extracting would replace the pooled ones that the user brought
    assert not sets and "came from elsewhere" in lack

    remove_features(pictured)
    sets, lack = wanted()
    assert sets == ["regions 'resnet' features"] and "Running the space extracts them" in lack

    shutil.rmtree(pictured / "features_detr")
    assert wanted(fusion="dccn")[0] == ["regions 'resnet' features"]
    assert wanted(fusion="dccn", features="noise")[0] == ["objects 'detr' features"]


def test_an_extraction_that_was_cut_short_goes_on_though_nothing_seems_lacking(pictured, tmp_path):
    sweep = Sweep(tmp_path, pictured, products={"fusion": "gated"})
    plan = sweep.plan(features="vit")
    assert plan.cells
    (begun,) = plan.to_extract
    write_json(begun.note, asdict(begun))
    plan = sweep.plan()
    assert plan.cells[0].missing_features is None and [*plan.to_extract] == [begun]


def write_networks(folder):
    import transformers as hf

    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    hf.ViTModel(hf.ViTConfig(image_size=8, patch_size=4, **sizes)).save_pretrained(folder / "small")
    hf.ViTImageProcessor(size=8).save_pretrained(folder / "small")
    network = hf.ResNetConfig(embedding_size=4, hidden_sizes=[4] * 5, depths=[1] * 5)
    sizes = {"encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 8, "d_model": 16}
    detector = hf.DetrConfig(backbone_config=network, num_queries=3, **sizes)
    hf.DetrForObjectDetection(detector).save_pretrained(folder / "detector")
    hf.DetrImageProcessor().save_pretrained(folder / "detector")


@pytest.mark.slow
def test_each_set_is_extracted_once_and_its_cells_follow(pictured, tmp_path, mmt_grid):
    write_networks(pictured)
    shutil.rmtree(pictured / "features_detr")
    (pictured / "corpus.yaml").write_text("weights: {vit: small, detr: detector, broken: images}")
    products = [
        {"fusion": ["gated", "dccn"], "features": "vit"},  # the second needs objects too
        {"fusion": "gated", "features": ["noise:vit", "broken"]},
    ]
    sweep = Sweep(tmp_path, pictured, products=products)
    done = sweep.run()
    assert done.returncode == 1 and "Extracting the pooled 'broken' features failed" in done.stderr
    assert [row["status"] for row in sweep.rows()] == ["done"] * 3 + ["waiting"]
    assert done.stderr.count("Extracting 96 photos of train") == 2
    assert not list(pictured.glob("features_*/unfinished*"))

    products[1]["features"].remove("broken")
    sweep = Sweep(tmp_path, pictured, products=products)
    again = mmt_grid(*sweep.arguments)  # the control ran with the shape of the real features
    assert again.returncode == 0 and "0 to run" in again.stderr and "Extract" not in again.stderr
