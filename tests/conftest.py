import io
import os
import shutil
import sys
from contextlib import nullcontext
from functools import cache, partial
from pathlib import Path
from subprocess import CompletedProcess

import pytest
import torch

from grid.cli import main as grid_main
from mmt.cli import main as mmt_main
from mmt.store import release
from mmt.store.source_files import code_hashes
from mmt.trial.demo import write_world
from tests.pretend_card import pretend_card
from tests.pretend_comet import PretendComet
from tests.toys import counting_epochs, write_bert


@pytest.fixture(scope="session", autouse=True)
def private_environment(tmp_path_factory):
    for name in [name for name in os.environ if name.startswith(("MMT_", "MLFLOW_", "RAY_"))]:
        if name != "MMT_TEST_DATA":
            del os.environ[name]
    os.environ["MMT_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)


@pytest.fixture(scope="session")
def world(tmp_path_factory):
    sizes = {"train": 96, "val": 16, "test": 16}
    return write_world(tmp_path_factory.mktemp("world") / "data", sizes)


@pytest.fixture
def own_world(world, tmp_path):
    """A copy that a test may change."""
    return shutil.copytree(world, tmp_path / "my dätä")


@pytest.fixture(scope="session")
def large_world(tmp_path_factory):
    return write_world(tmp_path_factory.mktemp("world") / "data")


@pytest.fixture(scope="session")
def bert(world, tmp_path_factory):
    return write_bert(tmp_path_factory.mktemp("bert"), world)


@pytest.fixture(scope="session")
def tiny(world, tmp_path_factory):
    """From a family of pretrained translators to the `backbone` of a tiny, random one."""
    from tests.backbones import tiny_models

    folder = tmp_path_factory.mktemp("pretrained")
    pieces = tiny_models.learn_pieces(folder, world)
    return cache(lambda family: f"hf:{tiny_models.write_model(family, folder / family, pieces)}")


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("MMT_TEST_DATA"):
        pytest.skip("MMT_TEST_DATA is not set")
    return Path(os.environ["MMT_TEST_DATA"]).resolve()


@pytest.fixture
def mmt(monkeypatch, capsys):
    """Runs an `mmt` command in this process, which spares each test torch's import."""
    return partial(_run_main, mmt_main, monkeypatch, capsys)


@pytest.fixture
def mmt_grid(monkeypatch, capsys):
    """The same for `mmt-grid`, where it starts no Ray."""
    return partial(_run_main, grid_main, monkeypatch, capsys)


def _run_main(main, monkeypatch, capsys, *arguments, stdin=b""):
    monkeypatch.setattr(sys, "argv", ["mmt", *map(str, arguments)])
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
    capsys.readouterr()
    with pytest.raises(SystemExit) as ending:
        main()
    return CompletedProcess(arguments, ending.value.code, *capsys.readouterr())


@pytest.fixture
def on_card():
    """A context in which `cuda` works: a real card if there is one, or else the stand-in."""
    return nullcontext if torch.cuda.is_available() else pretend_card


@pytest.fixture
def comet(tmp_path, monkeypatch):
    made = PretendComet(tmp_path / "comet's own")
    monkeypatch.setenv("MMT_COMET", str(made.path))
    return made


@pytest.fixture(autouse=True)
def own_working_folder(tmp_path_factory, monkeypatch):
    """Commands write under `results` unless they are told otherwise."""
    monkeypatch.chdir(tmp_path_factory.mktemp("here"))


@pytest.fixture
def as_released(monkeypatch):
    """Have this process take today's code for a release, whether or not its record is current."""
    hashes = code_hashes()
    monkeypatch.setattr(release, "released_hashes", lambda: hashes)


@pytest.fixture
def trained():
    with counting_epochs() as stages:
        yield stages
