"""`mmt trials`, `mmt show` and `mmt prune`."""

import json
import shlex
import shutil

import pytest
import torch

from mmt.errors import InputError
from mmt.speed.hardware import Hardware
from mmt.store import queries
from mmt.store.folders import Store
from mmt.store.launches import Running, announcing
from mmt.trial.data_folder import DataFolder
from mmt.trial.run import run_trial
from tests.toys import (
    CPU,
    ROOT,
    command,
    feature_file,
    plug_in,
    text_file,
    toy_config,
    toy_trial,
    write_lines,
)

FAILS = """
class Fails(Fusion):
    reads, own_image = None, "never"

    def before(self, words, inputs):
        raise KeyError("my mistake")
"""


@pytest.fixture(scope="module")
def stored(world, tmp_path_factory):
    out = tmp_path_factory.mktemp("out")
    made = [toy_trial(world, out, fusion=f, seed=n) for f in ("none", "gated") for n in (1, 2)]
    with pytest.raises(Exception, match="my mistake"):
        toy_trial(world, out, fusion=plug_in(tmp_path_factory.mktemp("code"), FAILS))
    return out, made


@pytest.fixture
def store(stored, tmp_path):
    return Store(shutil.copytree(stored[0], tmp_path / "out"))


def ids(trials):
    return [each["id"] for each in trials]


def test_trials_are_filtered_and_sorted_with_the_best_first(stored, mmt):
    out, made = stored
    assert ids(queries.trials(out, {"fusion": "gated"})) == ids(made[2:])
    assert ids(queries.trials(out, {"fusion": "none", "seed": [2, 9]})) == ids(made[1:2])
    by_nll = sorted(made, key=lambda each: each["scores"]["val"]["nll"])
    assert ids(queries.trials(out, {"status": "done"}, sort="val_nll")) == ids(by_nll)
    listed = mmt("trials", "--out", out, "--sort", "val_nll", "--limit", 1).stdout.splitlines()
    assert len(listed) == 2 and listed[1].startswith(by_nll[0]["id"])
    assert "Did you mean" in mmt("trials", "--out", out, "--where", "fusoin=gated").stderr


def test_show_gives_a_command_that_translates_as_the_trial_did(stored, world, mmt):
    out, made = stored
    files = {
        "SOURCE.txt": text_file(world, "test", "en"),
        "FEATURES.npy": feature_file(world, "test"),
    }
    for trial in made[::2]:
        words = shlex.split(queries.show(trial["id"][:8], out)["translate"])[1:]
        written = Store(out).trial(trial["id"]).hypotheses("test").read_text()
        assert mmt(*(files.get(word, word) for word in words)).stdout == written


def test_show_gives_a_failure_with_its_traceback(stored, mmt):
    (failed,) = queries.trials(stored[0], {"status": "failed"})
    shown = mmt("show", failed["id"], "--out", stored[0]).stdout
    assert "my mistake" in shown and "Traceback" in shown and "in before" in shown


def test_two_systems_are_compared_with_all_their_seeds(stored, mmt):
    out, made = stored
    found = queries.show(made[2]["id"], out, against=made[0]["id"])["comparison"]
    nll = [each["scores"]["test"]["nll"] for each in made]
    assert list(found["nll"]["runs"]) == [2, 2]
    assert found["nll"]["difference"] == pytest.approx((sum(nll[2:]) - sum(nll[:2])) / 2, abs=1e-5)
    shown = mmt("show", made[2]["id"], "--against", made[0]["id"], "--out", out).stdout
    assert "a: gated" in shown and "b: text-only" in shown


def test_listing_imports_no_torch(stored):
    check = "from mmt import api; import sys; api.trials(sys.argv[1]); print(*sys.modules)"
    assert "torch" not in command("-c", check, stored[0]).stdout.split()


def test_pruning_takes_only_finished_stages_and_set_aside_results(store, stored, mmt):
    store.set_aside([stored[1][0]["id"]], [])
    queries.prune(store.root, ids(queries.trials(store.root, {"status": "failed"})), yes=True)
    unfinished = store.stage("0" * 16) / "running/checkpoint.safetensors"
    unfinished.parent.mkdir(parents=True)
    unfinished.touch()
    everything, trials = set(store.root.rglob("*.*")), set(store.root.glob("trials/**/*"))
    assert "--yes" in mmt("prune", "--out", store.root).stderr
    assert set(store.root.rglob("*.*")) == everything
    assert "Freed" in mmt("prune", "--out", store.root, "--yes").stderr
    assert store.listed("stages") == [unfinished.parents[1]] and not store.listed("set-aside")
    assert set(store.root.glob("trials/**/*")) == trials


def test_a_trial_goes_only_when_named_or_unused(store, stored, world):
    first, second = ids(stored[1])[:2]
    gone = queries.prune(store.root, [first[:8]], yes=True)
    assert [each["kind"] for each in gone] == ["trial", "stage"]
    store.space("released").mkdir(parents=True)
    (store.space("released") / "results.csv").write_text(f"id,status\n{second},done\n")
    before = ids(queries.trials(store.root))
    queries.prune(store.root, unused=True, yes=True)
    assert ids(queries.trials(store.root)) == before  # no grid made them

    made = [
        run_trial(toy_config(seed=n), DataFolder(world), store, CPU, for_grid=True) for n in (7, 8)
    ]
    toy_trial(world, store.root, seed=8)
    queries.prune(store.root, unused=True, yes=True)
    assert set(ids(queries.trials(store.root))) == {*before, made[1]["id"]}


def test_what_the_product_did_not_write_is_never_pruned(tmp_path):
    theirs = ["set-aside/drafts/a.txt", "set-aside/20260101-120000-1/b.txt", "trials/notes/c.txt"]
    theirs += ["stages/old/final.safetensors", "trials/0123456789abcdef/d.txt"]
    paths = [write_lines(tmp_path / name, ["mine"]) for name in theirs]
    assert not queries.prune(tmp_path, unused=True, yes=True)
    assert all(path.exists() for path in paths)


def test_what_runs_is_never_pruned(store, stored):
    first, second = ids(stored[1])[:2]
    stages = store.trial(first).read("config")["stages"]
    for trial in queries.trials(store.root):
        store.trial(trial["id"]).write("grid", {})
    store.trial(second).remove("result")
    with announcing(store) as announce, store.locked(store.trial(second).path):
        announce(Running("space", [first], stages))
        for running in (first, second):
            with pytest.raises(InputError, match="Nothing was removed"):
                queries.prune(store.root, [running], yes=True)
        queries.prune(store.root, unused=True, yes=True)
    assert set(ids(queries.trials(store.root))) == {first, second}
    assert len(list(store.root.glob("stages/*/final.safetensors"))) == 2


def test_released_trials_are_listed_and_shown(tmp_path, mmt):
    for folder in {path.parents[2] for path in ROOT.glob("tests/stored/**/trials/*/result.json")}:
        out = shutil.copytree(folder, tmp_path / folder.relative_to(ROOT))
        listed = json.loads(mmt("trials", "--out", out, "--json").stdout)
        assert sorted(ids(listed)) == sorted(path.name for path in out.glob("trials/*"))
        for trial in listed:
            assert trial["system"] and mmt("show", trial["id"], "--out", out).returncode == 0
    assert any(tmp_path.iterdir())


def test_a_reused_stage_keeps_the_precision_that_trained_it(world, tmp_path):
    toy_trial(world, tmp_path, Hardware(torch.device("cpu"), "bf16"))
    rescored = queries.show(toy_trial(world, tmp_path, beam=1)["id"], tmp_path)
    assert rescored["provenance"]["precision"] == "bf16"
    continued = toy_trial(world, tmp_path, objective="a2c", joint_epochs=1)
    precision = queries.show(continued["id"], tmp_path)["provenance"]["precision"]
    assert "bf16" in precision and "float32" in precision
