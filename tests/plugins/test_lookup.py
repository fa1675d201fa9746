"""How a plug-in is found, hashed and saved, and how its options become keys."""

import json
import sys
from pathlib import Path
from typing import Annotated

import pytest

from mmt import api
from mmt.backbones import BACKBONES, Lstm
from mmt.config import SHARED, AsBefore
from mmt.errors import InputError
from mmt.fusions import FUSIONS
from mmt.objectives import OBJECTIVES
from mmt.resolve import KEYS, resolve, restore
from mmt.store.folders import Store
from mmt.trial.data_folder import DataFolder
from mmt.trial.identity import identify
from mmt.trial.run import run_trial
from tests.toys import CPU, plug_in, toy_config, toy_trial

SCALING = """
class Mine(Fusion):
    reads = None
    def before(self, words, inputs):
        return Memory(words.states * {}, words.mask)
"""


def with_option(folder, option):
    body = f"class Own(Options):\n    {option}\nclass Mine(Fusion):\n    options = Own"
    return plug_in(folder, body)


def test_a_file_edited_during_a_run_is_saved_as_it_was(world, tmp_path):
    path = plug_in(tmp_path, SCALING.format(2))
    config, source = toy_config(fusion=path), Path(path).read_text()
    before = identify(config, DataFolder(world))
    plug_in(tmp_path, SCALING.format(0))
    result = run_trial(config, DataFolder(world), Store(tmp_path), CPU)
    assert (
        result["id"] == before.trial != identify(toy_config(fusion=path), DataFolder(world)).trial
    )
    assert Path(result["model"], "fusion.py").read_text() == source


def test_a_package_is_saved_and_its_model_outlives_edits_and_removal(world, tmp_path, monkeypatch):
    def write(factor):
        plug_in(tmp_path, f"FACTOR = {factor}", "site/our_lab/__init__.py")
        plug_in(tmp_path, "from . import FACTOR" + SCALING.format("FACTOR"), "site/our_lab/ways.py")

    def scores(result):
        (found,) = api.load(result["model"], trust_code=True).translate(["the singer ."], n_best=2)
        return found.n_best

    write(2)
    monkeypatch.syspath_prepend(tmp_path / "site")
    first = toy_trial(world, tmp_path, fusion="our_lab.ways:Mine")
    expected, imported = scores(first), sys.modules["our_lab"]
    write(0)
    second = toy_trial(world, tmp_path, fusion="our_lab.ways:Mine")
    assert second["id"] != first["id"] and second["scores"] != first["scores"]
    assert scores(first) == expected != scores(second) and sys.modules["our_lab"] is imported

    (tmp_path / "site").rename(tmp_path / "gone")
    del sys.modules["our_lab"], sys.modules["our_lab.ways"]
    monkeypatch.setattr("mmt.plugins.code._imported", {})
    assert scores(first) == expected


def test_an_option_called_bert_enters_the_id(world, tmp_path):
    path, data = with_option(tmp_path, "bert: str = 'a'"), DataFolder(world)
    first, second = (identify(toy_config(fusion=path, bert=each), data) for each in "ab")
    assert first.stages != second.stages


def test_a_new_key_of_ours_gives_way_and_a_released_one_does_not(tmp_path, monkeypatch):
    class Newer(Lstm.options):
        adapt: Annotated[int, AsBefore(0)] = 0

    monkeypatch.setitem(BACKBONES, "lstm", type("Later", (Lstm,), {"options": Newer}))
    monkeypatch.setitem(Lstm.recipes["mle"], "adapt", 7)
    settings = {"backbone": "lstm", "fusion": with_option(tmp_path, "adapt: str = 'mine'")}
    assert resolve(settings).fusion.adapt == "mine"
    config = resolve(settings | {"adapt": "more"})
    assert (config.fusion.adapt, config.backbone.adapt, config.flat()["adapt"]) == (
        "more",
        0,
        "more",
    )
    assert restore(json.loads(json.dumps(config.flat()))) == config
    with pytest.raises(InputError, match="'dropout', which is already a key"):
        resolve({"fusion": with_option(tmp_path, "dropout: float = 0")})


def test_every_key_since_the_first_release_is_marked_as_new(mmt):
    released = """adam_beta1 adam_beta2 audit_shuffles average_last backbone batch_sentences
        batch_tokens batches_per_update beam bert bert_width clip_norm critic_epochs critic_rate
        dropout feature_norm features feed_forward fine_tune_bert fusion halve_from_epoch heads
        image_attention imagination_margin imagination_share initial_rate joint_epochs joint_rate
        label_smoothing layers learning_rate length_penalty mask max_epochs max_training_tokens
        max_updates merges mlp_width objective output_margin output_ratio pair patience retrieved
        retriever_batch retriever_epochs retriever_rate retriever_width reward rollout_sentences
        rollout_tokens schedule seed shaping size topic_terms validate_bleu warmup_updates
        weight_decay width"""
    kinds = [*BACKBONES.values(), *FUSIONS.values(), *OBJECTIVES.values()]
    sections = [*SHARED, *(kind.options for kind in kinds)]
    fields = [item for options in sections for item in options.model_fields.items()]
    unmarked = {k for k, f in fields if not any(isinstance(m, AsBefore) for m in f.metadata)}
    assert unmarked == set(released.split()) <= KEYS


def test_check_and_keys_take_a_plug_ins_options(world, tmp_path, mmt):
    settings = ["--set", f"fusion={with_option(tmp_path, 'Heat: float = 1')}", "--set", "Heat=2"]
    done = mmt("check", "--data", world, *settings)
    assert done.returncode == 0 and "mine.py: trained one step" in done.stdout
    assert "Default: 1" in mmt("keys", "heat", *settings).stdout
    done = mmt("train", "--data", world, *settings, "--dry-run")
    assert json.loads(done.stdout)["config"]["Heat"] == 2 and not done.stderr.count("Heat")


@pytest.mark.parametrize(
    ("key", "body", "message"),
    [
        ("fusion", "x = (", "fails to load: SyntaxError"),
        ("fusion", "raise SystemExit(2)", "fails to load: SystemExit"),
        ("backbone", "class A(Fusion): pass", "no subclass of mmt.backbones.Backbone"),
        ("objective", "class A(Objective): pass\nclass B(A): pass", "defines A, B. Name one"),
        ("reward", "class A(SentenceReward): options = dict", "A.options must be a subclass"),
        ("fusion", "class O(Options): n: int\nclass A(Fusion): options = O", "n has no default"),
        ("fusion", "class O(Options): n: set = {1}\nclass A(Fusion): options = O", "not a set"),
    ],
)
def test_a_file_that_cannot_serve_is_refused(tmp_path, key, body, message):
    with pytest.raises(InputError, match=message):
        resolve({"objective": "a2c", key: plug_in(tmp_path, body)})
