"""Each command against each kind of trial. It works, or it refuses and names the cause."""

import json

import pytest

from mmt import api
from mmt.store.folders import Store
from mmt.trial.data_folder import DataFolder
from mmt.trial.kinds import resolve_trial
from mmt.trial.run import run_trial
from tests.auditing.conftest import painted  # noqa: F401
from tests.auditing.test_trial import PAINTER, program
from tests.sweeps import Sweep
from tests.toys import CPU, TOY, flags

KINDS = ["text-only", "gated", "pretrained", "audit", "diverged", "failed"]


@pytest.fixture(scope="module", params=KINDS)
def stored(request, painted, world, tiny, tmp_path_factory):  # noqa: F811
    """Its kind, a space that has only it, and its keys."""
    kind, folder = request.param, tmp_path_factory.mktemp("kind")
    keys = {"max_epochs": 1} | TOY
    if kind == "gated":
        keys |= {"fusion": "gated", "features": "noise"}
    if kind == "pretrained":
        keys = {"backbone": tiny("t5"), "max_epochs": 1, "beam": 1, "output_ratio": 0}
    if kind == "audit":
        keys = {"audit": str(program(folder, PAINTER))}
    sweep = Sweep(folder, world if kind == "pretrained" else painted, fixed=keys)
    result = run_trial(resolve_trial(keys), DataFolder(sweep.data), Store(sweep.out), CPU)
    trial = Store(sweep.out).trial(result["id"])
    if kind == "diverged":
        trial.write("result", trial.result() | {"status": "diverged", "scores": {}})
    if kind == "failed":
        trial.remove("result")
        trial.write("failure", {"cause": "OSError: full", "traceback": ""})
    return kind, sweep, keys


def test_the_commands_that_read_results(stored, mmt):
    kind, sweep, _ = stored
    out, status = ["--out", sweep.out], kind if kind in ("diverged", "failed") else "done"
    (listed,) = json.loads(mmt("trials", *out, "--json").stdout)
    trial = listed["id"]
    assert listed["status"] == status and trial[:8] in mmt("trials", *out, "--sort=seed").stdout
    assert status in mmt("show", trial, *out).stdout
    assert json.loads(mmt("show", trial, *out, "--json").stdout)["id"] == trial
    assert mmt("show", trial, *out, "--against", trial).returncode in (0, 2)
    assert mmt("prune", trial, *out).returncode == 0
    assert bool(api.history(trial, sweep.out)) == (kind != "audit")


def test_the_commands_that_take_keys(stored, mmt):
    kind, sweep, keys = stored
    assert mmt("check", "--data", sweep.data, *flags(**keys)).returncode == 0
    done = mmt("train", "--data", sweep.data, *flags(**keys), "--dry-run")
    assert "mmt audit" in done.stderr if kind == "audit" else json.loads(done.stdout)["parameters"]


def test_the_commands_that_take_a_model(stored, mmt, tmp_path):
    kind, sweep, _ = stored
    (folder,) = sweep.out.glob("trials/*")
    translated = mmt("translate", folder, stdin=b"the dog .\n")
    audited = mmt("audit", folder, "--data", sweep.data, "--out", tmp_path)
    if kind == "audit":
        assert translated.returncode == audited.returncode == 2
        assert "model" in translated.stderr and "model" in audited.stderr
    else:
        assert translated.returncode == 0 and translated.stdout.count("\n") == 1
        assert audited.returncode in (0, 2) and (audited.stdout or audited.stderr)


@pytest.mark.parametrize("mode", ["--dry-run", "--status", "--estimate", "--report-only"])
def test_the_grids_modes(stored, mmt_grid, mode):
    done = mmt_grid(*stored[1].arguments, mode)
    assert done.returncode == 0 and done.stdout and "behind" not in done.stdout, done.stderr
