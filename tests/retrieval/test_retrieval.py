"""The topic table, the dense retriever and the pool that they search."""

import numpy as np
import pytest
import torch

from mmt.retrieval.bert import SentenceEncoder
from mmt.retrieval.dense import DenseOptions, HeldOut, Towers
from mmt.retrieval.topics import TopicTable
from mmt.trial.data_folder import DataFolder
from tests.toys import feature_file, history_of, toy_trainer, toy_trial, write_lines


def test_a_sentence_takes_the_images_that_its_terms_point_to_most():
    captions = ["a dog runs", "the red dog swims", "a cat sleeps", "the cat swims ."]
    table = TopicTable(captions, np.arange(4), terms=8)
    found = table.look_up(["a dog swims", "the cat", "the of zebra"], count=3)
    assert found.tolist() == [[1, 0, 3], [2, 3, -1], [-1, -1, -1]]
    rarest_only = TopicTable(captions, np.arange(4), terms=1)
    assert rarest_only.look_up(["dog sleeps", "dog"], count=2).tolist() == [[2, -1], [-1, -1]]


def test_recall_counts_the_rank_of_the_right_image():
    towers = Towers(DenseOptions(bert_width=12, retriever_width=12), 12)
    torch.nn.init.eye_(towers.text.weight), torch.nn.init.eye_(towers.image.weight)
    sentences = np.tile(np.arange(12, 0, -1, dtype=np.float32), (4, 1))  # image i has rank i + 1
    recall = towers.recall(
        HeldOut(sentences, np.eye(12, dtype=np.float32), np.array([0, 4, 5, 10]))
    )
    assert recall == {"recall_at_1": 0.25, "recall_at_5": 0.5, "recall_at_10": 0.75}


@pytest.mark.parametrize("fusion", ["uvr", "rmmt"])
def test_the_pool_holds_training_images_only(own_world, bert, tmp_path, fusion):
    names = ["test-3.jpg", *(f"train-{row}.jpg" for row in range(1, 96))]
    write_lines(own_world / "data/task1/image_splits/train.txt", names)
    pool = toy_trainer(own_world, tmp_path, fusion=fusion, bert=bert).learner.actor.fusion.pool
    np.testing.assert_array_equal(pool.delivered, np.load(feature_file(own_world, "train"))[1:])


def test_noise_changes_what_is_delivered_and_not_what_is_ranked(world, bert, tmp_path):
    real, noise = (
        toy_trainer(world, tmp_path, fusion="rmmt_static", bert=bert, features=features)
        for features in ("resnet", "noise")
    )
    retrieved = (t.validation.batch(np.arange(16)).inputs["retrieved"] for t in (real, noise))
    assert torch.equal(*retrieved)
    assert noise.learner.actor.fusion.delivered.mean() == pytest.approx(1, abs=0.05)


def test_one_retriever_serves_all_trials_and_bert_encodes_once(world, bert, tmp_path, monkeypatch):
    first = toy_trial(world, tmp_path, fusion="rmmt", bert=bert)
    logged = {"recall_at_1", "recall_at_5", "recall_at_10", "prior_entropy", "distinct_retrieved"}
    assert all(logged <= row.keys() for row in history_of(first))
    monkeypatch.delattr(SentenceEncoder, "_encode")
    second = toy_trial(world, tmp_path, fusion="rmmt_static", bert=bert, seed=2)
    assert history_of(second)[0]["recall_at_5"] == history_of(first)[0]["recall_at_5"]
    assert len(list(tmp_path.glob("retrievers/*/towers.safetensors"))) == 1


def test_a_fine_tuned_retriever_learns_and_moves_with_the_model(large_world, bert, tmp_path, mmt):
    settings = {"fusion": "rmmt_static", "bert": bert, "fine_tune_bert": True, "max_updates": 1}
    settings |= {"retriever_rate": 0.01, "retriever_batch": 64, "audit_shuffles": 0}
    result = toy_trial(large_world, tmp_path / "out", **settings)
    assert history_of(result)[0]["recall_at_10"] > 3 * 10 / 200
    model = (tmp_path / "out/trials" / result["id"] / "model").rename(tmp_path / "model")
    (tmp_path / "out").rename(tmp_path / "gone")
    source = DataFolder(large_world).splits("en-de")["test"].source[0]
    stored = (tmp_path / "gone/trials" / result["id"] / "hypotheses/test.txt").read_text()
    assert mmt("translate", model, stdin=source.encode()).stdout == stored.partition("\n")[0] + "\n"


def test_the_translated_caption_is_left_out_of_the_extra_ones(real_data):
    data = DataFolder(real_data / "multi30k-pictured")
    source, captions = data.splits("en-de")["train"].source, data.captions("en-de")
    assert len(captions) == 4 * len(source)

    def letters(text):
        return "".join(filter(str.isalpha, text.lower()))

    assert sum(letters(text) == letters(source[row]) for row, text in captions) < 0.005 * len(
        source
    )
