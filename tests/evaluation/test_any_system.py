"""Evaluating something that is not one of our models."""

import numpy as np

from mmt.data.corpus import Split
from mmt.evaluation.evaluate import evaluate
from mmt.evaluation.system import TranslationSystem
from mmt.vision.banks import Bank

TARGET = [f"das ist ein {thing} ." for thing in ("hund", "kran", "haus", "baum")]


class ReadsOnlyTheImage(TranslationSystem):
    def translate(self, source, images):
        return [TARGET[row] for row in images.whole().argmax(1)]


def test_a_system_with_no_probabilities_is_scored_and_audited_on_its_outputs():
    split = Split("test", ["this is one ."] * 4, TARGET, None)
    found = evaluate(ReadsOnlyTheImage(), split, Bank.of(np.eye(4)), audit_translations=True)
    assert (round(found.scores["bleu"]), found.scores["wrong_image_bleu"]) == (100, 0)
    assert found.scores["changed_share"] == 1 and "nll" not in found.scores
    assert found.figures.wrong_bleu.shape == (3, 4, 10) and found.figures.wrong_nll is None
    assert list(found.with_other_images) == ["wrong-1", "wrong-2", "wrong-3", "mean"]
    assert sorted(found.with_other_images["wrong-2"]) == sorted(TARGET)
    assert found.with_other_images["mean"] == TARGET[:1] * 4
