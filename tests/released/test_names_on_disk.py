"""A field that is renamed in the code keeps its key on disk. See `mmt/store/on_disk.py`."""

import json
import shutil

import pytest

from grid.design import Design
from mmt.errors import Damaged
from mmt.store.folders import Store
from mmt.store.launches import read_held_out, read_launch, write_held_out
from mmt.store.on_disk import from_stored, to_stored
from mmt.store.stored_trial import StoredTrial
from tests.toys import ROOT

STORED = ROOT / "tests/stored"
LAUNCHES = ["third/grid/out/spaces/looked", "concat_mlp_equal/out/spaces/reinforcement"]
NO_LONGER_READ = {
    "given",  # Only a cell of format 1 has a value there, which the migration reads.
    "phrase",  # The report now words each system itself.
}


def assert_kept(stored, written, place=""):
    """Later releases may add keys, but every stored key must come back with its value."""
    if isinstance(stored, dict):
        for key, value in stored.items():
            if key in NO_LONGER_READ:
                continue
            assert key in written, f"{place}.{key} is no longer written"
            assert_kept(value, written[key], f"{place}.{key}")
    elif isinstance(stored, list):
        for old, new in zip(stored, written, strict=True):
            assert_kept(old, new, place)
    else:
        assert stored == written, place


@pytest.fixture(params=LAUNCHES)
def folder(request, tmp_path):
    return shutil.copytree(STORED / request.param, tmp_path / "space")


def read(path):
    return json.loads(path.read_text())


def test_a_launch_is_written_as_it_was_stored(folder):
    stored = read(folder / "launch.json")
    read_launch(folder).write()
    assert_kept(stored, read(folder / "launch.json"))


def test_a_design_is_written_as_it_was_stored(folder):
    stored = read(folder / "launch.json")["design"]
    assert_kept(stored, to_stored(from_stored(Design, stored)))


def test_the_held_out_text_is_written_as_it_was_stored(folder):
    stored = read(folder / "held-out.json")
    write_held_out(folder, read_held_out(read_launch(folder)))
    assert_kept(stored, read(folder / "held-out.json"))


def test_a_record_that_lacks_a_key_is_damaged(folder):
    stored = read(folder / "launch.json")
    del stored["cells"]
    (folder / "launch.json").write_text(json.dumps(stored))
    with pytest.raises(Damaged, match=r"launch\.json is damaged"):
        read_launch(folder)


def test_every_released_trial_is_read_with_its_keys_and_origin():
    paths = list(STORED.glob("**/trials/*/provenance.json"))
    assert paths
    for path in paths:
        trial = StoredTrial.read(Store(path.parents[2]), path.parent.name)
        provenance, described = read(path), read(path.with_name("config.json"))
        origin = to_stored(trial.origin)
        unread = {"format", "stages", "scored", "features"}
        assert_kept({k: v for k, v in provenance.items() if k not in unread}, origin)
        assert (trial.config, trial.stages) == (described["config"], described["stages"])
        assert trial.description.facts == described.get("system", trial.description.facts)
