"""Stored work is reused in silence only while the files that made it are as they were."""

import json
import math
import shutil
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

from mmt.errors import InputError
from mmt.objectives.mle import Likelihood
from mmt.store import release, source_files
from mmt.store.folders import Store
from mmt.support.files import read_json, write_json
from mmt.training import averaging
from mmt.training.trainer import Trainer
from mmt.trial.data_folder import DataFolder
from mmt.trial.run import run_trial
from tests.sweeps import Sweep
from tests.toys import (
    CPU,
    ROOT,
    TOY,
    command,
    feature_file,
    flags,
    history_of,
    plug_in,
    text_file,
    toy_config,
    toy_trial,
)

pytestmark = pytest.mark.usefixtures("as_released")
A2C = {"objective": "a2c", "critic_epochs": 1, "joint_epochs": 1}
THIRD_RELEASE, SECOND_RELEASE = "83845acb000664aa", "1c78551e9fa7e484"


@pytest.fixture
def run(world, tmp_path):
    def run_once(if_changed="stop", rerun=False, **settings):
        config, store = toy_config(**settings), Store(tmp_path / "out")
        return run_trial(config, DataFolder(world), store, CPU, rerun, if_changed=if_changed)

    return run_once


@pytest.fixture
def edit(monkeypatch):
    """Add a line to one of our files, as far as the records can tell. Without one, restore it."""

    def add_line(name, line=""):
        content = (ROOT / name).read_bytes() + f"\n{line}\n".encode()
        described = source_files.describe_file(name, content)
        monkeypatch.setitem(source_files.source_files(), name, described)

    return add_line


@pytest.fixture
def new_release(monkeypatch):
    def declare():
        hashes = source_files.code_hashes()
        monkeypatch.setattr(release, "released_hashes", lambda: hashes)

    return declare


def question(run, **settings):
    with pytest.raises(InputError, match=r"(?s)--reuse.*--rerun") as raised:
        run(**settings)
    return str(raised.value)


def named_files(run, **settings):
    lines = question(run, **settings).partition("Run the command")[0].splitlines()[1:]
    return [Path(line.strip()).name for line in lines]


def stop_after_an_epoch(monkeypatch, run, **settings):
    real = Trainer._epoch

    def epoch(trainer, stage, learn, optimizers, history, *more):
        if len(history) > 1:
            raise KeyboardInterrupt
        return real(trainer, stage, learn, optimizers, history, *more)

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(Trainer, "_epoch", epoch)
        run(**settings)


def as_an_early_release_left_it(out, source):
    for path in out.glob("*/*/made-by.json"):
        path.unlink()
    now = read_json(next(out.glob("trials/*/provenance.json")))["source"]
    for path in out.glob("*/*/provenance.json"):
        path.write_text(path.read_text().replace(now, source))


# Our own code


def test_each_file_that_trains_is_asked_about_and_no_other(run, edit, trained):
    first = run(fusion="balanced")
    trained.clear()
    for name in ("data/batching.py", "objectives/mle.py", "fusions/balanced.py", "speed/c/adamw.c"):
        edit(f"mmt/{name}", "edited = 1")
        assert named_files(run, fusion="balanced") == [Path(name).name]
        edit(f"mmt/{name}")
    for name in ("scoring/verdict.py", "scoring/significance.py", "support/latex.py", "api.py"):
        edit(f"mmt/{name}", "edited = 1")
    for name in ("fusions/gated.py", "backbones/lstm.py", "objectives/a2c.py"):
        edit(f"mmt/{name}", "edited = 1")
    edit("mmt/training/trainer.py", "# A comment.")
    assert run(fusion="balanced") == first and not trained


def test_reuse_is_remembered_for_that_edit_alone(run, edit, trained):
    first = run()
    trained.clear()
    edit("mmt/speed/optimizer.py", "edited = 1")
    assert run("reuse") == run() == first
    run(beam=1)  # the answer covers its stage too
    edit("mmt/speed/optimizer.py", "edited = 2")
    assert named_files(run) == ["optimizer.py"]
    edit("mmt/speed/optimizer.py")
    assert run() == first and not trained


@pytest.mark.parametrize("stored", ["trial", "stage", "checkpoint"])
def test_work_of_a_bug_that_acts_late_is_not_reused(
    world, tmp_path, run, edit, monkeypatch, stored
):
    real = Likelihood.rate
    with monkeypatch.context() as buggy:
        buggy.setattr(Likelihood, "rate", lambda stage, n, rows: real(stage, n, rows) * (n < 3))
        edit("mmt/objectives/mle.py", "has_bug = True")
        if stored == "checkpoint":
            stop_after_an_epoch(monkeypatch, run)
        else:
            run(beam=1 if stored == "stage" else 2)
    edit("mmt/objectives/mle.py")
    assert named_files(run) == ["mle.py"] and not (tmp_path / "out/set-aside").exists()
    assert history_of(run("rerun")) == history_of(toy_trial(world, tmp_path / "clean"))


def test_only_the_work_that_depends_on_an_edit_is_made_again(run, edit, trained):
    run(**A2C)
    for name, stages in [("objectives/a2c.py", 2), ("translation/evaluate.py", 0)]:
        trained.clear()
        edit(f"mmt/{name}", "edited = 1")
        question(run, **A2C)
        run("rerun", **A2C)
        assert len(trained) == stages and "mle" not in trained


def test_nothing_is_asked_between_releases_and_an_edit_to_one_is_named(run, edit, new_release):
    first = run()
    edit("mmt/training/trainer.py", "faster = True")
    new_release()
    edit("mmt/model/search.py", "edited = 1")
    assert named_files(run) == ["search.py"]
    edit("mmt/model/search.py")
    assert run() == first


def test_a_retriever_is_asked_about_and_trained_again(tmp_path, run, edit, bert):
    settings = {"fusion": "rmmt", "bert": bert, "max_epochs": 1}
    run(**settings)
    edit("mmt/retrieval/pretraining.py", "edited = 1")
    assert named_files(run, **settings, seed=2) == ["pretraining.py"]
    run(rerun=True, **settings)
    for place in ("out/retrievers", "out/set-aside/*/retrievers"):
        assert len(list(tmp_path.glob(f"{place}/*/towers.safetensors"))) == 1
    as_an_early_release_left_it(tmp_path / "out", THIRD_RELEASE)
    edit("mmt/retrieval/pretraining.py")
    assert run(**settings, seed=2)["status"] == "done"


def test_a_check_by_the_third_release_does_not_vouch_for_edited_code(tmp_path, run):
    first = run()
    as_an_early_release_left_it(tmp_path / "out", "0123456789abcdef")
    checked = {"format": 1, "code": "683aeb9fcf012278", "figures": []}
    write_json(Path(first["folder"], "checked.json"), checked)
    assert "not a release" in question(run)


@pytest.mark.parametrize("beam", [2, 1], ids=["trial", "stage"])
def test_a_mean_that_an_early_release_kept_at_a_great_cost_is_replaced(
    tmp_path, run, monkeypatch, beam
):
    with monkeypatch.context() as early:
        early.setattr(averaging, "TIE", math.inf)
        early.setattr("mmt.training.trainer.AVERAGED_NLL", "unknown")
        old = run(max_epochs=4, average_last=4)
    as_an_early_release_left_it(tmp_path / "out", SECOND_RELEASE)
    new = run(max_epochs=4, average_last=4, beam=beam)
    assert new["scores"]["val"]["nll"] < old["scores"]["val"]["nll"] - 0.1


def test_the_grid_asks_once_for_all_its_trials(world, tmp_path, mmt_grid, edit):
    sweep = Sweep(tmp_path, world, products={"fusion": ["none", "balanced"]}, seeds=[1, 2])
    for fusion in ("none", "balanced"):
        for seed in (1, 2):
            toy_trial(world, sweep.out, fusion=fusion, seed=seed)
    edit("mmt/fusions/balanced.py", "edited = 1")
    stopped = mmt_grid(*sweep.arguments)
    assert stopped.returncode == 2 and "of 2 trials" in stopped.stderr
    assert mmt_grid(*sweep.arguments, "--reuse", "--rerun").returncode == 2
    assert "4 cells, 0 to run" in mmt_grid(*sweep.arguments, "--reuse").stderr
    assert mmt_grid(*sweep.arguments).returncode == 0


@pytest.mark.slow
def test_real_edits_to_a_copy_of_the_package(world, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "mmt", tmp_path / "copy/mmt")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "copy"))
    arguments = ["-m", "mmt", "train", "--data", world, "--out", tmp_path / "out", *flags(**TOY)]
    trainer = tmp_path / "copy/mmt/training/trainer.py"
    sound = trainer.read_text()

    trainer.write_text(sound.replace("random.permutation(self.rows)", "self.rows"))
    unshuffled = json.loads(command(*arguments).stdout)
    trainer.write_text(sound)
    stopped = command(*arguments)
    assert stopped.returncode == 2 and str(trainer) in stopped.stderr
    mended = json.loads(command(*arguments, "--rerun-changed").stdout)
    assert mended["scores"] != unshuffled["scores"]

    command("-m", "mmt.store.release")
    assert json.loads(command(*arguments).stdout) == mended
    trainer.write_text(sound + "FASTER = True\n")
    command("-m", "mmt.store.release")
    assert json.loads(command(*arguments).stdout) == mended


# Plug-ins

SCALING = """
from pathlib import Path
from mmt.fusions.balanced import Balanced

class Scaled(Balanced):
    def forward(self, text, inputs):
        {scale}
        return super().forward(text, {{"image": scale * inputs["image"]}})
"""
# The name is put together, so that only opening the file can give it away.
READ = 'float(Path(__file__).with_name("scale" + ".txt").read_text())'
LATE = "self.steps = getattr(self, 'steps', 0) + self.training"
WAYS_TO_READ = {
    "on import": f"from pathlib import Path\nSCALE = {READ}"
    + SCALING.format(scale="scale = SCALE"),
    "late": SCALING.format(scale=f"{LATE}; scale = {READ} if self.steps > 2 else 1"),
}


@pytest.mark.parametrize("when", WAYS_TO_READ)
def test_a_file_that_a_plug_in_opens_is_asked_about(tmp_path, run, when):
    fusion, scale = plug_in(tmp_path, WAYS_TO_READ[when]), tmp_path / "scale.txt"
    scale.write_text("0")
    blind = run(fusion=fusion)
    scale.write_text("0")
    assert run(fusion=fusion) == blind
    scale.write_text("9")
    assert named_files(run, fusion=fusion) == ["scale.txt"]
    assert named_files(run, fusion=fusion, beam=1) == ["scale.txt"]
    seeing = run("rerun", fusion=fusion)
    assert seeing["scores"] != blind["scores"] and run(fusion=fusion) == seeing
    scale.write_text("9.0")
    assert run("reuse", fusion=fusion) == run(fusion=fusion) == seeing


def test_a_checkpoint_knows_the_files_that_were_opened_before_it(tmp_path, run, monkeypatch):
    fusion = plug_in(tmp_path, WAYS_TO_READ["late"])
    (tmp_path / "scale.txt").write_text("0")
    stop_after_an_epoch(monkeypatch, run, fusion=fusion)
    (tmp_path / "scale.txt").write_text("9")
    assert named_files(run, fusion=fusion) == ["scale.txt"]


def test_a_plug_in_may_move_with_its_files_and_a_copy_has_its_own(tmp_path, run):
    fusion = plug_in(tmp_path / "first", WAYS_TO_READ["on import"])
    (tmp_path / "first/scale.txt").write_text("1")
    first = run(fusion=fusion)
    (tmp_path / "first").rename(tmp_path / "moved")
    assert run(fusion=str(tmp_path / "moved/mine.py")) == first
    shutil.copytree(tmp_path / "moved", tmp_path / "copy")
    (tmp_path / "copy/scale.txt").write_text("2")
    assert named_files(run, fusion=str(tmp_path / "copy/mine.py")) == ["scale.txt"]


def test_weights_that_a_compiled_library_opens_count_and_a_log_does_not(tmp_path, run):
    steps = [
        "from safetensors.torch import load_file",
        'scale = load_file(Path(__file__).with_name("scale.safetensors"))["scale"].item()',
        'Path(__file__).with_name("log.txt").write_text(str(scale))',
    ]
    fusion = plug_in(tmp_path, SCALING.format(scale="; ".join(steps)))
    save_file({"scale": torch.tensor(1.0)}, tmp_path / "scale.safetensors")
    first = run(fusion=fusion)
    (tmp_path / "log.txt").write_text("Another run wrote this.")
    assert run(fusion=fusion) == first
    save_file({"scale": torch.tensor(2.0)}, tmp_path / "scale.safetensors")
    assert named_files(run, fusion=fusion) == ["scale.safetensors"]


def test_a_file_that_a_plug_ins_package_opens_is_asked_about(tmp_path, run, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    plug_in(tmp_path, WAYS_TO_READ["on import"], "scaling_lab/__init__.py")
    (tmp_path / "scaling_lab/scale.txt").write_text("1")
    first = run(fusion="scaling_lab:Scaled")
    assert run(fusion="scaling_lab:Scaled") == first
    (tmp_path / "scaling_lab/scale.txt").write_text("2")
    assert named_files(run, fusion="scaling_lab:Scaled") == ["scale.txt"]


def test_an_early_releases_trial_is_asked_about_if_its_plug_in_opens_a_file(tmp_path, run):
    fusion = plug_in(tmp_path, SCALING.format(scale=f"scale = {READ}"))
    (tmp_path / "scale.txt").write_text("1")
    first = run(fusion=fusion)
    as_an_early_release_left_it(tmp_path / "out", THIRD_RELEASE)
    assert "scale.txt (no hash" in question(run, fusion=fusion)
    assert run("reuse", fusion=fusion) == run(fusion=fusion) == first


@pytest.mark.parametrize("found_by", ["the path", "its own doing"])
def test_a_module_that_a_plug_in_imports_is_part_of_its_id_and_its_model(
    world, tmp_path, monkeypatch, found_by
):
    helper, inner = (f"{name}_{len(found_by)}" for name in ("helper", "inner"))
    monkeypatch.setattr(sys, "path", [str(tmp_path)] * (found_by == "the path") + sys.path)
    body = SCALING.format(scale=f"from {helper} import scale")
    fusion = plug_in(tmp_path, f"import sys; sys.path.insert(0, {str(tmp_path)!r})\n{body}")
    (tmp_path / f"{helper}.py").write_text(f"from {inner} import scale")
    results = []
    for scale in ("0.5", "20"):
        (tmp_path / f"{inner}.py").write_text(f"scale = {scale}")
        results.append(toy_trial(world, tmp_path / "out", fusion=fusion))
    assert results[0]["id"] != results[1]["id"] and results[0]["scores"] != results[1]["scores"]

    (tmp_path / f"{inner}.py").write_text("raise ValueError")
    given = ["--input", text_file(world, "val", "en"), "--features", feature_file(world, "val")]
    done = command("-m", "mmt", "translate", results[0]["model"], "--trust-code", *given)
    assert done.stdout == Path(results[0]["folder"], "hypotheses/val.txt").read_text()
