"""Every module of the first release still imports, with the names that it offered."""

import pickle
from importlib import import_module
from unittest import mock

import numpy as np
import pytest

from mmt.support import files
from mmt.trial import run
from tests.toys import ROOT, command, toy_trainer

RELEASED = [line.split() for line in (ROOT / "tests/stored/names.txt").read_text().splitlines()]


@pytest.mark.parametrize("line", RELEASED, ids=lambda line: line[0])
def test_a_module_offers_its_names(line):
    module = import_module(line[0])
    assert [name for name in line[1:] if not hasattr(module, name) or name not in dir(module)] == []


def test_an_old_path_reads_and_writes_the_same_objects():
    from mmt import files as old_files
    from mmt import trial

    assert old_files.digest is files.digest and trial.run_trial is run.run_trial
    with mock.patch("mmt.files.digest", "a"), mock.patch("mmt.trial.outline", "b"):
        assert (files.digest, run.outline) == ("a", "b")
    assert callable(files.digest) and callable(run.outline)
    assert pickle.loads(b"cmmt.files\ndigest\n.") is files.digest
    assert pickle.loads(pickle.dumps(old_files)) is old_files
    with pytest.raises(ImportError):
        from mmt.files import absent  # noqa: F401


def test_old_paths_that_needed_no_torch_still_need_none():
    program = "from mmt.store import *; from mmt import demo; import sys, mmt.evaluation.metrics\n"
    program += "import grid.tabulation; print(Store.__name__, 'torch' in sys.modules)"
    assert command("-c", program, cwd=ROOT).stdout == "Store False\n"


def test_released_arguments_and_retired_functions_still_work(world):
    from mmt.assembly import mirror
    from mmt.folder import DataFolder

    from mmt.backbones.lstm import Lstm, LstmOptions
    from mmt.evaluation.audit import can_audit, wrong_images
    from mmt.objectives.base import Learner

    assert Lstm(LstmOptions(), 8, 8, critic=True).output is None
    translator = toy_trainer(world, fusion="gated", objective="a2c").translator
    config, critic = translator.config, mirror(translator)
    assert (
        Learner(translator.model, critic=critic, codec=0, examples=0, references=0).critic is critic
    )
    sections = {key: getattr(config, key) for key in ("system", "backbone", "fusion", "images")}
    sections |= {key: getattr(config, key) for key in ("training", "reinforcement", "decoding")}
    data = DataFolder(world)
    assert run.outline(type(config)(**sections), data) == run.outline(config, data)

    split, images = data.splits("en-de")["test"], data.features(config).banks()["test"]
    assert can_audit(translator, split)
    with wrong_images(translator, split, images, 0) as examples:
        given = examples.batch(np.arange(16)).inputs["image"].numpy()
    assert (given != images.whole()).any(1).all()
