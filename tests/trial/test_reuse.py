"""A stored trial is returned only while today's code would still give it."""

import math
import shutil
import sys
from pathlib import Path

import pytest

from mmt.backbones.base import Memory
from mmt.fusions import Fused
from mmt.fusions.balanced import Balanced
from mmt.objectives.base import Stage
from mmt.training import averaging
from mmt.translation.translator import Translator
from mmt.trial import reuse
from tests.sweeps import Sweep
from tests.toys import ROOT, command, feature_file, history_of, plug_in, text_file, toy_trial

REAL_FORWARD = Balanced.forward


def blind(self, text, inputs):
    return REAL_FORWARD(self, text, {"image": 0 * inputs["image"]})


def frozen(self, text, inputs):
    """It predicts as it should, and only learns otherwise."""
    visual = self.project(inputs["image"])[:, None]
    return Fused([Memory(text.states + visual.detach() + 0 * visual, text.mask)])


@pytest.fixture
def upgrade(monkeypatch):
    """Undo every fault that was planted, as a later version of the package would."""

    def mend():
        monkeypatch.undo()
        monkeypatch.setattr(reuse, "CODE", "a later version")

    return mend


@pytest.mark.parametrize(
    "fault",
    [
        (Balanced, "forward", blind),
        (Balanced, "forward", frozen),
        (Stage, "finished", lambda _, history: len(history) > 1),
    ],
    ids=["predicting", "learning", "stopping"],
)
@pytest.mark.parametrize("beam", [2, 1], ids=["trial", "stage"])
def test_a_mended_component_is_trained_again(world, tmp_path, monkeypatch, upgrade, fault, beam):
    expected = toy_trial(world, tmp_path / "clean", fusion="balanced", beam=beam)
    monkeypatch.setattr(*fault)
    faulty = toy_trial(world, tmp_path / "out", fusion="balanced")
    upgrade()
    mended = toy_trial(world, tmp_path / "out", fusion="balanced", beam=beam)
    assert history_of(mended) == history_of(expected)
    assert mended["scores"] == expected["scores"] != faulty["scores"]
    assert list(tmp_path.glob("out/set-aside/*/stages/*/final.safetensors"))


@pytest.mark.parametrize("is_probed", [True, False])
def test_an_upgrade_retrains_nothing_that_behaves_the_same(world, tmp_path, upgrade, is_probed):
    settings = {"fusion": "gated", "objective": "a2c", "critic_epochs": 1, "joint_epochs": 1}
    first = toy_trial(world, tmp_path, **settings)
    for path in [] if is_probed else tmp_path.glob("*/*/checked.json"):
        path.unlink()
    upgrade()
    assert toy_trial(world, tmp_path, **settings) == first
    toy_trial(world, tmp_path, **settings, beam=1)
    assert not (tmp_path / "set-aside").exists()


@pytest.mark.parametrize("beam", [2, 1], ids=["trial", "stage"])
def test_what_has_no_probe_is_held_against_its_own_figures(
    world, tmp_path, monkeypatch, upgrade, beam
):
    monkeypatch.setattr(Balanced, "forward", blind)
    toy_trial(world, tmp_path / "out", fusion="balanced")
    for path in tmp_path.glob("out/*/*/checked.json"):
        path.unlink()
    upgrade()
    mended, expected = (
        toy_trial(world, tmp_path / out, fusion="balanced", beam=beam) for out in ("out", "clean")
    )
    assert mended["scores"] == expected["scores"]


def test_a_mean_that_an_earlier_release_kept_at_a_great_cost_is_replaced(
    world, tmp_path, monkeypatch, upgrade
):
    monkeypatch.setattr(averaging, "TIE", math.inf)
    old = toy_trial(world, tmp_path, max_epochs=4, average_last=4)
    history = Path(old["folder"], "history.jsonl")
    history.write_text(history.read_text().replace("averaged_nll", "unknown"))
    upgrade()
    new = toy_trial(world, tmp_path, max_epochs=4, average_last=4)
    assert new["scores"]["val"]["nll"] < old["scores"]["val"]["nll"] - 0.1


def test_a_change_to_search_scores_again_and_trains_nothing(world, tmp_path, trained):
    with pytest.MonkeyPatch.context() as patched:
        patched.setattr(Translator, "best", lambda _, examples: ["oops"] * len(examples))
        patched.setattr(reuse, "CODE", "an earlier version")
        faulty = toy_trial(world, tmp_path)
    trained.clear()
    assert toy_trial(world, tmp_path)["scores"] != faulty["scores"] and not trained


SCALING = """
from pathlib import Path
from mmt.fusions.balanced import Balanced

class Scaled(Balanced):
    def forward(self, text, inputs):
        {scale}
        return super().forward(text, {{"image": scale * inputs["image"]}})
"""


def test_a_change_to_a_file_that_a_plug_in_loads_is_noticed(world, tmp_path):
    loading = 'scale = float(Path(__file__).with_name("scale.txt").read_text())'
    fusion, nll = plug_in(tmp_path, SCALING.format(scale=loading)), []
    for scale in ("0", "0", "1"):
        (tmp_path / "scale.txt").write_text(scale)
        nll.append(toy_trial(world, tmp_path, fusion=fusion)["scores"]["val"]["nll"])
    assert nll[0] == nll[1] != nll[2] and len(list(tmp_path.glob("set-aside/*"))) == 1


def test_a_plug_in_that_never_repeats_itself_is_not_trained_for_ever(world, tmp_path):
    drawing = "import random; scale = 1 + random.random() * self.training"
    fusion = plug_in(tmp_path, SCALING.format(scale=drawing))
    assert toy_trial(world, tmp_path, fusion=fusion) == toy_trial(world, tmp_path, fusion=fusion)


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


@pytest.mark.slow
def test_the_grid_notices_an_edit_to_a_shipped_file(world, tmp_path):
    for package in ("mmt", "grid", "search_spaces"):
        shutil.copytree(ROOT / package, tmp_path / "copy" / package)
    sweep = Sweep(tmp_path, world, products={"fusion": ["none", "balanced"]})
    program, shipped = [tmp_path / "copy/grid/run.py"], tmp_path / "copy/mmt/fusions/balanced.py"
    shipped.write_text((sound := shipped.read_text()).replace("+ visual", "+ 0 * visual"))
    assert sweep.run(program=program).returncode == 0
    shipped.write_text(sound)
    assert "2 cells, 1 to run" in sweep.run(program=program).stderr
    fresh = toy_trial(world, tmp_path / "fresh", fusion="balanced")
    assert sweep.rows()[1]["test_nll"] == fresh["scores"]["test"]["nll"]
