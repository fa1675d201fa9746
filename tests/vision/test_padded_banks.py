"""Images with different numbers of regions."""

import numpy as np
import pytest

from mmt.translation.likelihood import measure
from mmt.vision.banks import Bank
from mmt.vision.sources import Normalizer
from tests.toys import toy_trainer

VALUES = np.random.default_rng(0).normal(3, 2, (3, 7, 64)).astype(np.float32)
MASK = np.arange(7) < np.array([[7], [2], [4]])
BANK = Bank.of(VALUES, mask=MASK, labels=np.arange(21).reshape(3, 7))


def test_parts_follow_their_rows_and_padding_counts_for_nothing():
    normal = BANK.mapped(Normalizer.fit("standardize", BANK)).taken(np.array([2, 0, 1]))
    assert normal.parts["labels"][:, 0].tolist() == [14, 0, 7]
    values, mask = normal.whole(), normal.parts["mask"]
    np.testing.assert_allclose([values[mask].mean(0), values[mask].std(0) - 1], 0, atol=1e-5)
    assert not values[~mask].any()
    mean = BANK.averaged().whole()
    np.testing.assert_allclose(mean[0, 3], VALUES[[0, 2], 3].mean(0), atol=1e-6)
    assert (mean == mean[0]).all() and not mean[:, 4:].any()


@pytest.mark.parametrize("fusion", ["doubly_attentive", "selective_attention"])
def test_a_fusion_reads_padded_regions_as_it_reads_the_real_ones_alone(world, fusion):
    translator, text = toy_trainer(world, fusion=fusion).translator, ["the singer ."]
    padded = measure(translator, translator.examples(text * 3, text * 3, BANK)).nll
    alone = [Bank.of(values[None, mask]) for values, mask in zip(VALUES, MASK, strict=True)]
    expected = [measure(translator, translator.examples(text, text, each)).nll[0] for each in alone]
    assert padded == pytest.approx(expected, rel=1e-5)
