"""Large features are written once for each machine, to its own disk."""

import tempfile

import numpy as np
import pytest

from mmt.data import prefetch
from mmt.vision.banks import Bank

ROWS = np.arange(20)


@pytest.fixture
def staged_files(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(prefetch, "BLOCK_VALUES", 50)
    return lambda: {path.stat().st_ino for path in tmp_path.glob("*/*.npy")}


def regions(seed):
    return np.random.default_rng(seed).random((len(ROWS), 3, 8), np.float32)


def test_equal_features_share_one_file(staged_files):
    prefetch._ready_to_send(Bank.of(regions(1)))
    first = staged_files()
    again = prefetch._ready_to_send(Bank.of(regions(1)))
    assert len(first) == 1 and staged_files() == first
    assert np.array_equal(again[ROWS], regions(1).astype(np.float16))


def test_features_that_differ_in_one_value_do_not(staged_files):
    changed = regions(1)
    changed[-1, -1, -1] = 5
    prefetch._ready_to_send(Bank.of(regions(1)))
    assert prefetch._ready_to_send(Bank.of(changed))[ROWS][-1, -1, -1] == 5


def test_old_sets_go_and_can_still_be_read(staged_files):
    opened = [prefetch._ready_to_send(Bank.of(regions(seed))) for seed in range(4)]
    assert len(staged_files()) == 2
    assert np.array_equal(opened[0][ROWS], regions(0).astype(np.float16))
