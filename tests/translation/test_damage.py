"""Files that were cut short or emptied: a cache is made again, and a model's file is named."""

import json
import shutil

import numpy as np
import pytest
import torch

from mmt import api
from mmt.data.cache import cache_file
from mmt.data.manifest import CACHED_FROM, Manifest
from mmt.errors import InputError
from mmt.retrieval.bert import SentenceEncoder, bert_identity
from tests.toys import history_of, toy_trial

SETTINGS = {"fusion": "rmmt_static", "merges": 10, "max_epochs": 1, "audit_shuffles": 0}


@pytest.fixture(scope="module")
def trial(world, bert, tmp_path_factory):
    root = tmp_path_factory.mktemp("trial")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MMT_CACHE", str(root / "cache"))
        return root, toy_trial(world, root / "out", bert=bert, **SETTINGS)


def cut(path, share):
    data = path.read_bytes()
    path.write_bytes(data[: int(share * len(data))])
    return data


@pytest.mark.parametrize("share", [0, 0.6])
def test_cut_caches_change_nothing(trial, world, bert, tmp_path, monkeypatch, share):
    root = shutil.copytree(
        trial[0], tmp_path / "copy", ignore=shutil.ignore_patterns("trials", "stages")
    )
    monkeypatch.setenv("MMT_CACHE", str(root / "cache"))
    sentences = ["Hi."] * CACHED_FROM
    Manifest(raw=True).prepare_all(sentences, "en")
    for path in root.rglob("*"):
        is_cache = "kernels" not in path.parts and path.name != "made-by.json"
        if path.is_file() and is_cache:
            cut(path, share)
    again = toy_trial(world, root / "out", bert=bert, **SETTINGS)
    assert again["id"] == trial[1]["id"] and history_of(again) == history_of(trial[1])
    assert Manifest(raw=True).prepare_all(sentences, "en") == ["hi ."] * CACHED_FROM


@pytest.mark.parametrize("former_keys", [False, True])
def test_each_cut_file_of_a_model_is_named(trial, tmp_path, former_keys):
    model = shutil.copytree(trial[1]["model"], tmp_path / "model")
    if former_keys:
        description = json.loads((model / "model.json").read_text())
        del description["sizes"], description["cased"]
        (model / "model.json").write_text(json.dumps(description))
    files = [path for path in model.rglob("*") if path.is_file()]
    assert len(files) > 9
    for path, share in ((path, share) for path in files for share in (0, 0.6)):
        whole = cut(path, share)
        with pytest.raises(InputError, match=rf"{path.name} is damaged.*Copy"):
            api.load(model, "cpu").translate(["the singer"])
        path.write_bytes(whole)


def test_a_bert_in_bf16_works_and_one_without_a_pooler_is_refused(bert, tmp_path):
    def vectors(folder):
        return SentenceEncoder(str(folder), torch.device("cpu")).encode(["the singer", "a bat"])

    network, folder = SentenceEncoder(bert, torch.device("cpu")).network, tmp_path / "bert"
    network.to(torch.bfloat16).save_pretrained(shutil.copytree(bert, folder))
    np.testing.assert_allclose(vectors(folder), vectors(bert), atol=0.05)
    network.pooler = None
    network.save_pretrained(folder)
    key = [bert_identity(str(folder)), ["the singer", "a bat"]]
    np.save(cache_file("bert", key, ".npy"), np.ones((2, 16)))  # as the first release left them
    with pytest.raises(InputError, match=r"no weights for pooler\.dense"):
        vectors(folder)
