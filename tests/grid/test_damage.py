"""Each kind of stored and cached file is cut short, and then emptied, in turn."""

import json
import re
import shutil

import pytest

from mmt.store.folders import Store
from tests.sweeps import Sweep
from tests.toys import command, documented, toy_trial

# What a report cannot do without, and so must name. Loading a model checks that model's files.
NAMED = re.compile(r"trials/\w+/(?!model/)")


def one_of_each_kind(root, victim):
    """Files that differ only in an id, a split or a chart's name are of one kind."""
    kinds = {}
    for path in sorted(path for path in root.rglob("*") if path.is_file()):
        name = path.relative_to(root).as_posix()
        if "__pycache__" not in name and ("trials/" not in name or victim in name):
            kind = re.sub(
                r"[0-9a-f]{16,}|val\b|test\b|(?<=figures/)[^.]+|(?<=tables/)\w+", "", name
            )
            kinds.setdefault(re.sub(r"(?<=artifacts/)[^/]+/+artifacts/.*", "", kind), path)
    return [path for path in kinds.values() if path.stat().st_size]


def cut(path, share):
    whole = path.read_bytes()
    path.unlink()  # this process may have it mapped
    path.write_bytes(whole[: int(share * len(whole))])
    return whole


@pytest.fixture
def sweep(world, tmp_path, monkeypatch, mmt_grid):
    monkeypatch.setenv("MMT_CACHE", str(tmp_path / "cache"))
    fusion = documented("ImageToken", tmp_path).name
    made = Sweep(tmp_path, world, products={"fusion": [fusion, "none"]}, metrics=["chrf"])
    made.folders = made.train_here()
    assert mmt_grid(*made.arguments).returncode == 0
    return made


@pytest.mark.parametrize("share", [0.6, pytest.param(0, marks=pytest.mark.slow)])
def test_damage_costs_only_the_damaged_file(sweep, mmt, mmt_grid, share):
    victim, neighbour = sweep.folders
    before = sweep.rows()
    files = one_of_each_kind(sweep.out, victim.id) + one_of_each_kind(sweep.folder / "cache", "")
    files.remove(sweep.out / "mlflow.db")  # which this process holds open
    assert {"sentences.npz", "launch.json", "final.safetensors"} < {path.name for path in files}
    for path in files:
        whole = cut(path, share)
        listed = mmt("trials", "--out", sweep.out, "--json")
        assert {each["id"] for each in json.loads(listed.stdout)} == {victim.id, neighbour.id}, path
        shown = mmt("show", victim.id, "--out", sweep.out)
        others = [mmt("prune", "--out", sweep.out), mmt_grid(*sweep.arguments, "--status")]
        report = mmt_grid(*sweep.arguments, "--report-only")
        assert not any(each.returncode for each in [shown, report, *others]), path
        assert [row["id"] for row in sweep.rows()] == [victim.id, neighbour.id], path
        assert sweep.rows()[1].items() <= before[1].items(), path
        assert sweep.rows()[1]["test_chrf"] and "MLflow is behind" not in report.stdout, path
        if path.name not in ("made-by.json", "grid.json") and NAMED.match(
            path.relative_to(sweep.folder).as_posix().partition("/")[2]
        ):
            for told in (shown.stdout, report.stderr, sweep.page()):
                assert f"{path} is damaged" in told and "run the trial again" in told
        else:
            assert sweep.rows() == before, path
        path.write_bytes(whole)


def test_the_remedy_for_a_damaged_trial_works_and_trains_nothing(sweep, mmt_grid):
    victim, before = sweep.folders[0], sweep.rows()
    stages = {path: path.stat().st_mtime_ns for path in sweep.out.glob("stages/*/final.*")}
    for name in ("sentences.npz", "history.jsonl", "model/weights.safetensors"):
        (victim.path / name).write_bytes(b"")
    (victim.path / "result.json").unlink()
    sweep.train_here()
    assert "damaged" not in mmt_grid(*sweep.arguments).stderr
    assert [row["test_nll"] for row in sweep.rows()] == [row["test_nll"] for row in before]
    assert stages == {path: path.stat().st_mtime_ns for path in stages}


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_a_cut_kernel_is_compiled_again(tmp_path, monkeypatch):
    monkeypatch.setenv("MMT_CACHE", str(tmp_path))
    load = "import torch; from mmt.speed import kernels; assert kernels._library(torch.float32)"
    assert command("-c", load).returncode == 0
    (kernel,) = tmp_path.glob("kernels/*.so")
    whole = cut(kernel, 0.6)
    assert command("-c", load).returncode == 0 and kernel.stat().st_size == len(whole)


def test_a_cut_database_is_made_again(sweep, tmp_path, mmt_grid):
    for share in (0, 0.6):
        sweep.out = shutil.copytree(sweep.out, tmp_path / f"copy-{share}")
        database = sweep.out / "mlflow.db"
        cut(database, share)
        assert "behind" not in mmt_grid(*sweep.arguments, "--out", sweep.out).stdout
        sweep.uri = f"sqlite:///{database}"
        sweep.assert_mirrored()


@pytest.mark.parametrize("file", ["trials/*/model/weights.safetensors", "stages/*/final.*"])
def test_zeroed_bytes_in_weights_are_noticed(world, tmp_path, mmt, file):
    trial = toy_trial(world, tmp_path)
    (path,) = tmp_path.glob(file)
    whole = path.read_bytes()
    path.write_bytes(whole[:-400] + bytes(64) + whole[-336:])
    if "model" in file:
        assert f"{path} is damaged" in mmt("translate", trial["folder"], stdin=b"a\n").stderr
    else:
        Store(tmp_path).trial(trial["id"]).remove("result")
        with pytest.raises(Exception, match=r"final.safetensors is damaged.*to train again"):
            toy_trial(world, tmp_path)


def test_weights_are_as_readable_as_their_neighbours(sweep):
    files = [path for kind in ("trials", "stages") for path in (sweep.out / kind).rglob("*.*")]
    modes = {path.stat().st_mode for path in files if path.is_file()}
    assert modes == {(sweep.folder / "toy.yaml").stat().st_mode}
