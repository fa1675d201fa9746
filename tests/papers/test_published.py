"""Counts and scores that the papers, or their own tools, give."""

import hashlib
import json

import pytest

from grid.papers.exhibits import described
from grid.papers.published import MULTI30K_TRAIN, SENTENCES
from mmt.model.network import Sizes
from mmt.resolve import resolve
from mmt.trial.build import count_parameters, learn_codec
from mmt.trial.data_folder import DataFolder

P1, P2 = Sizes(9712, 9712, 2048), Sizes(10_214, 18_726, 2048)


@pytest.mark.parametrize(
    ("settings", "count"),
    [
        ({}, 2_568_192),
        ({"size": "small"}, 36_515_840),
        ({"size": "base"}, 49_111_040),
        ({"fusion": "balanced"}, 2_830_464),
        ({"fusion": "gated"}, 2_863_360),
        ({"fusion": "doubly_attentive"}, 3_226_240),
        ({"fusion": "doubly_attentive", "image_attention": "serial"}, 3_095_680),
        ({"fusion": "imagination"}, 7_028_736),
        ({"fusion": "uvr"}, 2_896_384),
        ({"fusion": "rmmt_static"}, 2_896_384),
        ({"fusion": "rmmt"}, 3_223_808),
        ({"fusion": "rmmt_max"}, 2_863_360),
        ({"backbone": "lstm"}, 13_601_574),
        ({"backbone": "lstm", "objective": "a2c"}, 22_390_823),
        ({"backbone": "lstm", "fusion": "concat_mlp"}, 23_043_110),
        ({"backbone": "lstm", "fusion": "concat_mlp", "objective": "a2c"}, 41_273_895),
    ],
    ids=str,
)
def test_parameter_counts(settings, count):
    assert count_parameters(resolve(settings), P2 if "backbone" in settings else P1) == count


def test_p1_subwords_are_the_authors(real_data):
    codec = learn_codec(resolve({}), DataFolder(real_data / "multi30k"))
    assert len(codec.source) == len(codec.target) == 9712
    assert hashlib.sha256(codec.segmenter.merges.encode()).hexdigest()[:16] == "5b545f318e49f243"


@pytest.mark.parametrize(
    ("pair", "words"), [("en-de", 18_726), ("en-fr", 11_223), ("en-cs", 22_400)]
)
def test_p2_vocabularies(real_data, pair, words):
    data = DataFolder(real_data / "multi30k")
    codec = learn_codec(resolve({"backbone": "lstm", "pair": pair}), data)
    assert (len(codec.source), len(codec.target)) == (10_214, words)
    assert data.splits(pair)["train"].text_digest == MULTI30K_TRAIN[pair]


def test_the_published_figures_know_their_corpus(real_data):
    splits = DataFolder(real_data / "multi30k").splits("fr-en")
    assert splits["train"].text_digest == MULTI30K_TRAIN["fr-en"]
    assert SENTENCES["multi30k"].items() <= {(name, len(each)) for name, each in splits.items()}
    lines = described().samples["p2-table-3"].lines
    for line, word in zip(lines, ["snowmobile", "bluish", "butterfly"], strict=True):
        assert word in splits["val"].target[line - 1]


def test_bleu_equals_multi_bleu_perl(real_data, mmt):
    reference = real_data / "multi30k/data/task1/tok/val.lc.norm.tok.de"
    names = ("right-image", "shuffled-0")
    outputs = [real_data / f"system-outputs/decinit.val.de.{name}" for name in names]
    done = mmt("score", "--ref", reference, *outputs, "--metrics", "bleu", "--json")
    assert [round(each["bleu"], 2) for each in json.loads(done.stdout)] == [39.16, 38.77]
