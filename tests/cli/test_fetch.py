"""`mmt fetch multi30k`, and the grid's way from there to a verdict, against mocks on loopback."""

import hashlib
import io
import json
import sys
import zipfile

import numpy as np
import pytest
from huggingface_hub import constants
from PIL import Image

from grid import missing_images
from mmt import api
from mmt.data.readers import download
from mmt.support import transfer
from mmt.trial.demo import write_world
from mmt.vision import flickr30k
from tests.mock_multi30k import serving
from tests.sweeps import Sweep
from tests.toys import write_lines

SIZES = {"train": 80, "val": 12, "test_2016_flickr": 12, "test": 8}  # `test` has no photos
REGULARIZATION = ["--space", "regularization", "--set", "pair=en-de"]
SHRUNK = {
    "fusion": "none,gated,doubly_attentive",
    "seed": "1,2",
    "weight_decay": 0,
    "layers": 1,
    "width": 32,
    "feed_forward": 32,
    "heads": 2,
    "merges": 0,
    "dropout": 0,
    "feature_norm": "l2",
    "learning_rate": 0.02,
    "warmup_updates": 20,
    "batch_tokens": 128,
    "batches_per_update": 1,
    "max_epochs": 20,
    "average_last": 1,
    "beam": 1,
    "audit_shuffles": 1,
}


def zip_of(names):
    packed, random = io.BytesIO(), np.random.default_rng(0)
    with zipfile.ZipFile(packed, "w") as archive:
        for name in names:
            photo = io.BytesIO()
            Image.fromarray(random.integers(0, 256, (8, 8, 3), np.uint8)).save(photo, "PNG")
            archive.writestr(f"flickr30k-images/{name}", photo.getvalue())
            archive.writestr(f"__MACOSX/flickr30k-images/._{name}", b"not a photo")
    return packed.getvalue()


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    return write_world(tmp_path_factory.mktemp("mirror") / "data", SIZES)


@pytest.fixture
def server(text, tmp_path, monkeypatch):
    """A small Multi30k on the mocks, which the product takes for the pinned one."""
    lists = [text / f"data/task1/image_splits/{split}.txt" for split in flickr30k.PICTURED_SPLITS]
    names = [name for path in lists for name in path.read_text().split()]
    sums = [
        f"{path.relative_to(text)} {hashlib.sha256(path.read_bytes()).hexdigest()}"
        for path in text.glob("data/*/*/*")
    ]
    monkeypatch.setattr(download, "CHECKSUMS", write_lines(tmp_path / "checksums.txt", sums))
    monkeypatch.setattr(transfer, "CHUNK_BYTES", 100)
    with serving(text, zip_of(names)) as server:
        places = {"MMT_CACHE": tmp_path / "cache", "HF_HOME": tmp_path / "hub"}
        for name, value in (server.environment | places).items():
            monkeypatch.setenv(name, str(value))
        address = server.environment["HF_ENDPOINT"]
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        server.archive = download.multi30k_folder() / flickr30k.ARCHIVE
        yield server


@pytest.fixture
def terminal(monkeypatch):
    monkeypatch.setattr("mmt.cli.fetch.is_interactive", lambda: True)
    monkeypatch.setattr(missing_images, "is_interactive", lambda: True)


def test_nothing_comes_without_agreement(server, mmt):
    done = mmt("fetch", "multi30k", stdin=b"y\n")  # a pipe is no terminal
    assert done.returncode == 2
    assert "non-commercial" in done.stderr and "The download is" in done.stderr
    assert "--yes" in done.stderr
    assert not server.starts and not download.multi30k_folder().exists()


@pytest.mark.parametrize(("answer", "agrees"), [(b"\n", False), (b"", False), (b" Yes\n", True)])
def test_a_terminal_is_asked(server, terminal, mmt, answer, agrees):
    done = mmt("fetch", "multi30k", stdin=answer)
    assert (done.returncode == 0) == server.archive.exists() == agrees


def test_the_photos_come_once(server, mmt):
    for _ in range(2):
        done = mmt("fetch", "multi30k", "--yes")
        assert done.returncode == 0 and done.stdout.strip() == str(server.archive.parent)
    assert server.archive.read_bytes() == server.photos
    assert server.starts == [0]


def test_a_cut_download_keeps_what_came_and_goes_on(server, mmt):
    server.cuts = [3000, 2000, 0]
    done = mmt("fetch", "multi30k", "--yes")
    assert done.returncode == 2 and "stopped at 5.0 kB" in done.stderr
    assert not server.archive.exists()

    assert mmt("fetch", "multi30k", "--yes").returncode == 0
    assert server.archive.read_bytes() == server.photos
    assert server.starts == [0, 3000, 5000, 5000]


def test_a_server_that_ignores_ranges_spoils_nothing(server, mmt):
    server.heeds_ranges, server.cuts = False, [3000, 1000]
    assert "stopped at 3.0 kB" in mmt("fetch", "multi30k", "--yes").stderr
    assert mmt("fetch", "multi30k", "--yes").returncode == 0
    assert server.archive.read_bytes() == server.photos


@pytest.mark.parametrize("spoil", [lambda data: b"xx" + data[2:], lambda data: data + b"x" * 500])
def test_a_corrupt_download_is_never_used(server, mmt, spoil):
    whole = server.photos
    server.photos = spoil(whole)
    done = mmt("fetch", "multi30k", "--yes")
    assert done.returncode == 2 and "arrived corrupt" in done.stderr
    assert not list(server.archive.parent.glob("*.zip*"))

    server.photos = whole
    assert mmt("fetch", "multi30k", "--yes").returncode == 0


def test_an_archive_that_lacks_photos_is_named(server, mmt):
    assert mmt("fetch", "multi30k", "--yes").returncode == 0
    server.archive.write_bytes(zip_of(["other.jpg"]))
    assert "lacks 104 of Multi30k's photos" in mmt("fetch", "multi30k").stderr
    server.archive.write_bytes(server.photos[:999])
    assert "Remove that file" in mmt("fetch", "multi30k").stderr


def test_a_small_disk_is_refused_before_any_download(server, mmt):
    server.listing["siblings"][0]["lfs"]["size"] = 10**18
    done = mmt("fetch", "multi30k", "--yes")
    assert done.returncode == 2 and "too small" in done.stderr and "MMT_CACHE" in done.stderr
    assert not server.starts


def test_a_cluster_does_not_start_without_images(server, mmt_grid, tmp_path, monkeypatch):
    monkeypatch.setattr("grid.sweep.run_pending", lambda *_: sys.exit("it would train"))
    arguments = [*REGULARIZATION, "--out", tmp_path / "out"]
    on_a_cluster = [*arguments, "--address", "127.0.0.1:1"]

    done = mmt_grid(*on_a_cluster)
    assert done.returncode == 2
    assert "missing for 55 of its 95 trials" in done.stderr
    assert "mmt fetch multi30k" in done.stderr and "--without-images" in done.stderr

    for allowed in ([*on_a_cluster, "--without-images"], arguments):
        done = mmt_grid(*allowed)
        assert done.returncode == "it would train" and "cannot reach every verdict" in done.stderr


@pytest.mark.parametrize("answer", [b"y\n", b"n\n"])
def test_the_grid_offers_the_photos(server, terminal, mmt_grid, monkeypatch, answer):
    monkeypatch.setattr("grid.sweep.run_pending", lambda *_: sys.exit("it would train"))
    done = mmt_grid(*REGULARIZATION, "--address", "127.0.0.1:1", stdin=answer)
    assert "non-commercial" in done.stderr
    assert (done.returncode == "it would train") == server.archive.exists() == (answer == b"y\n")


def test_from_an_empty_cache_to_every_verdict(server, mmt, tmp_path):
    import torchvision
    from safetensors.torch import save_file

    server.weights = tmp_path / "model.safetensors"
    save_file(torchvision.models.resnet50(zero_init_residual=True).state_dict(), server.weights)
    assert mmt("fetch", "multi30k", "--yes").returncode == 0

    sweep = Sweep(tmp_path, data=None)
    sweep.arguments = [*REGULARIZATION, "--out", sweep.out, "--precision", "float32"]
    for key, value in SHRUNK.items():
        sweep.arguments += ["--set", f"{key}={value}"]
    with_our_text = (
        "import grid.cli, pathlib, mmt.data.readers.download as download;"
        f"download.CHECKSUMS = pathlib.Path({str(download.CHECKSUMS)!r}); grid.cli.main()"
    )
    done = sweep.run(program=["-c", with_our_text])

    assert done.returncode == 0, done.stderr
    assert [row["status"] for row in api.results("regularization", sweep.out)] == ["done"] * 10
    verdicts = json.loads((sweep.out / "spaces/regularization/verdicts.json").read_text())
    assert len(verdicts) == 2
    in_mlflow = sweep.client().get_experiment_by_name("regularization").tags["mlflow.note.content"]
    for verdict in verdicts:
        assert verdict["gain"] != "incomplete"
        assert verdict["left_out"] == ["test"]
        assert verdict["sentence"].replace("\\", "") in in_mlflow.replace("\\", "")
