"""Pretrained translators, against transformers' own loss and search."""

import gzip
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers as tf
from safetensors.torch import load_file

from mmt import api
from mmt.config import Decoding
from mmt.data.tokenizing import detokenize, tokenize
from mmt.errors import InputError
from mmt.fusions import FUSIONS
from mmt.resolve import resolve
from mmt.speed.optimizer import Optimizer
from mmt.translation.likelihood import measure
from mmt.trial import progress
from mmt.trial.data_folder import DataFolder
from mmt.trial.demo import write_world
from mmt.trial.identity import identify
from tests.backbones.tiny_models import FAMILIES, LANGUAGES, PROMPT
from tests.toys import documented, history_of, text_file, toy_config, toy_trainer, toy_trial
from tests.training.test_training import assert_same_outcome

SHORT = {"output_ratio": 0, "output_margin": 6, "max_epochs": 1, "batch_sentences": 4}
SOURCE = ["The singer sees a red bat.", "The driver.", "The painter films a blue mole at night."]
TARGET = ["Der sänger sieht eine rote fledermaus.", "Der fahrer.", "Die malerin filmt."]


@pytest.fixture(scope="module")
def few(tmp_path_factory):
    """With raw files in Multi30k's place, in another order than the tokenised ones."""
    root = write_world(tmp_path_factory.mktemp("few") / "data", {"train": 8, "val": 4, "test": 4})
    (root / "data/task1/raw").mkdir()
    for split, language in ((s, n) for s in ("train", "val", "test") for n in ("en", "de")):
        lines = text_file(root, split, language).read_text().splitlines()[::-1]
        raw = "".join(f"{detokenize(line, language).capitalize()}\n" for line in lines)
        (root / f"data/task1/raw/{split}.{language}.gz").write_bytes(gzip.compress(raw.encode()))
    return root


def theirs(backbone, family, source, target):
    """transformers' greedy translations of six tokens at most, and each sentence's NLL."""
    folder = backbone.removeprefix("hf:")
    languages = dict(zip(("src_lang", "tgt_lang"), LANGUAGES.get(family, ()), strict=False))
    tokenizer = tf.AutoTokenizer.from_pretrained(folder, **languages)
    model = tf.AutoModelForSeq2SeqLM.from_pretrained(folder).eval()
    for text, wanted in zip(source, target, strict=True):
        given = tokenizer(PROMPT * (family == "t5") + text, text_target=wanted, return_tensors="pt")
        labels, logits = given["labels"][0], model(**given).logits[0]
        losses = torch.nn.functional.cross_entropy(logits, labels, reduction="none")
        forced = {"forced_bos_token_id": int(labels[0])} if family in LANGUAGES else {}
        if family == "mbart":  # its language token closes the labels, and starts the decoder
            forced, losses = {"decoder_start_token_id": int(labels[-1])}, losses[:-1]
        skip = int("forced_bos_token_id" in forced)
        limits = {"max_new_tokens": 6 + skip, "min_new_tokens": 1 + skip}
        limits |= {"suppress_tokens": [tokenizer.pad_token_id], "forced_eos_token_id": None}
        found = model.generate(given["input_ids"], **forced, **limits, num_beams=1)[0, 1 + skip :]
        yield [n for n in found.tolist() if n != tokenizer.eos_token_id], float(losses[skip:].sum())


@pytest.mark.parametrize("family", FAMILIES)
@torch.no_grad()
def test_a_model_as_it_comes_agrees_with_transformers(few, tiny, family):
    translator = toy_trainer(few, backbone=tiny(family), adapt="none").translator
    examples = translator.examples(SOURCE, TARGET)
    tokens, nll = zip(*theirs(tiny(family), family, SOURCE, TARGET), strict=True)
    assert measure(translator, examples).nll == pytest.approx(nll, rel=1e-4)
    found = translator.search(examples, Decoding(beam=1, output_ratio=0, output_margin=6))
    assert [each[0].tokens[:-1] for each in found] == list(tokens)

    # Sentences end at different steps, and beams are reordered, so the cache must follow both.
    found = translator.search(examples, Decoding(beam=3, output_ratio=0.3, output_margin=2))
    for row, (best, *_) in enumerate(found):
        batch = examples.batch(np.array([row]))._replace(target=torch.tensor([best.tokens]))
        fused, mask = translator.model.encode(batch), torch.ones_like(batch.target).bool()
        nll = translator.model.losses(fused, batch.target, mask).nll.sum()
        assert -best.log_probability == pytest.approx(float(nll), rel=1e-4)


@pytest.mark.parametrize("fusion", [f for f in FUSIONS if f != "none"])
def test_a_fusion_is_refused_or_starts_from_the_model_and_learns(few, tiny, bert, tmp_path, fusion):
    if fusion in ("doubly_attentive", "gmnmt", "dccn"):
        with pytest.raises(InputError, match="cannot apply"):
            resolve({"backbone": tiny("t5"), "fusion": fusion})
        return
    settings = {"backbone": tiny("marian"), "bert": bert, "adapt": "none"}
    plain, fused = (toy_trainer(few, tmp_path, **settings, fusion=f) for f in ("none", fusion))
    before = [measure(each.translator, each.validation).mean for each in (plain, fused)]
    allowed = {"image_token": 0.2, "selective_attention": 0.02, "uvr": 0.02, "rmmt_static": 0.02}
    allowed["concat_mlp"] = allowed["image_token"]  # each adds a position
    assert before[1] == pytest.approx(before[0], rel=allowed.get(fusion, 1e-5))
    model, batch = fused.learner.actor, fused.learner.examples.batch(fused.rows)
    model.loss(batch, model.real(batch.target), model.real(batch.target))[0].backward()
    learning = {n for n, p in model.named_parameters() if p.grad is not None and p.grad.any()}
    assert learning and all(name.startswith("fusion.") for name in learning)


@torch.no_grad()
def test_an_image_token_leaves_the_words_their_positions(few, tiny):
    plain, fused = (
        toy_trainer(few, backbone=tiny("nllb"), fusion=f) for f in ("none", "image_token")
    )
    seen = []
    for trainer in (plain, fused):
        model = trainer.learner.actor.eval()
        first = model.backbone.model.get_encoder().layers[0]
        first.register_forward_pre_hook(lambda _, given: seen.append(given[0]))
        model.encode(trainer.validation.batch(np.arange(4)))
    torch.testing.assert_close(seen[1][:, 1:], seen[0])


def test_a_step_in_bf16_has_the_gradient_of_float32(few, tiny):
    trainer, gradients = toy_trainer(few, backbone=tiny("t5"), dropout=0), []
    model, batch = trainer.learner.actor, trainer.learner.examples.batch(trainer.rows)
    real = model.real(batch.target)
    for dtype in (torch.float32, torch.bfloat16):
        optimizer = Optimizer(model, trainer.translator.config.training, dtype)
        with optimizer.working_precision():
            optimizer.accumulate(model.loss(batch, real, real)[0])
        gradients.append(optimizer.gradient())
    assert (gradients[1] - gradients[0]).norm() < 0.1 * gradients[0].norm()


def test_a_lora_trial_is_small_resumes_and_scores_as_any_other(
    few, tiny, tmp_path, monkeypatch, mmt
):
    settings = SHORT | {
        "backbone": tiny("t5"),
        "fusion": "gated",
        "mask": "colors",
        "max_epochs": 2,
    }
    settings |= {"objective": "a2c", "joint_epochs": 1, "rollout_tokens": 5}
    monkeypatch.setattr("mmt.training.trainer.GREEDY", Decoding(beam=1, output_ratio=0))
    result = toy_trial(few, tmp_path / "calm", **settings)

    def interrupt(self, update, _):
        if update == 3:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(progress.ProgressLog, "update_done", interrupt)
        toy_trial(few, tmp_path / "stormy", **settings)
    assert_same_outcome(toy_trial(few, tmp_path / "stormy", **settings), result)
    history, folder = history_of(result), Path(result["folder"])
    assert history[2]["valid_nll"] < history[0]["valid_nll"] and "gate_mean" in history[1]
    weights = load_file(folder / "model/weights.safetensors")
    assert all(name.startswith("fusion.") or "lora_" in name for name in weights)
    assert sum(each.numel() for each in weights.values()) < result["parameters"]  # with its critic

    raw = (folder / "hypotheses/raw/test.txt").read_text()
    scored = (folder / "hypotheses/test.txt").read_text().splitlines()
    assert scored == [tokenize(line, "de") for line in raw.splitlines()]
    assert "case:mixed" in result["signatures"]["raw_bleu"]
    source = "\n".join(DataFolder(few).text(toy_config(**settings))["test"].source)
    features = ["--features", few / "features_resnet50/test-resnet50-avgpool.npy"]
    assert source.startswith("The ") and "wrong_image_nll" in result["scores"]["test"]
    assert mmt("translate", folder, *features, stdin=source.encode()).stdout == raw


def test_a_mask_hides_a_word_that_a_stop_touches(few, tiny):
    translator = toy_trainer(few, backbone=tiny("t5"), mask="colors").translator
    assert translator.mask.apply('A "Red" bat, blue.') == 'A "<mask>" bat, <mask>.'
    ids = translator.codec.encode_source("A <mask>. </s>")
    assert "<extra_id_0>" in [translator.codec.source.tokens[n] for n in ids] and ids.count(1) == 1


def test_a_plug_in_reaches_its_layers(few, tiny, tmp_path):
    keys = SHORT | {"backbone": tiny("mbart50"), "fusion": str(documented("Film", tmp_path))}
    result = api.train(few, tmp_path / "out", "cpu", adapt="full", **keys)
    assert result["scores"]["test"]["wrong_image_nll"] != result["scores"]["test"]["nll"]


def test_a_saved_model_knows_its_base(few, tiny, tmp_path):
    base = shutil.copytree(tiny("marian").removeprefix("hf:"), tmp_path / "base")
    result = toy_trial(few, tmp_path, **SHORT, backbone=f"hf:{base}", adapt="none")
    assert result["parameters"] == 0 and len(history_of(result)) == 1
    assert (
        result["id"]
        == toy_trial(few, tmp_path, **SHORT, backbone=tiny("marian"), adapt="none")["id"]
    )
    with pytest.raises(InputError, match="limit of 120 subwords"):
        api.load(result["model"], "cpu").translate(["The singer sees. " * 50])
    config = json.loads((base / "config.json").read_text())
    (base / "config.json").write_text(json.dumps(config | {"activation_function": "relu"}))
    with pytest.raises(InputError, match="not those that this model was adapted from"):
        api.load(result["model"], "cpu")


@pytest.mark.parametrize(
    ("family", "pair", "cause"),
    [
        ("t5", "de-en", "does not know de-en. It has prompts for en-de"),
        ("marian", "de-en", "translates en-de, not de-en"),
        ("nllb", "en-de", "no code for 'xx'"),
        ("gpt2", "en-de", "no encoder-decoder"),
        ("absent", "en-de", "does not exist"),
    ],
)
def test_a_model_that_cannot_serve_is_named_before_any_training(
    few, tiny, tmp_path, family, pair, cause
):
    tf.GPT2Config().save_pretrained(tmp_path / "gpt2")
    backbone = tiny(family) if family in FAMILIES else f"hf:{tmp_path / family}"
    codes = {"language_codes": "en-xx"} if family == "nllb" else {}
    with pytest.raises(InputError, match=cause):
        identify(resolve({"backbone": backbone, "pair": pair} | codes), DataFolder(few))
