"""A colour word counts in raw text as it does in tokens."""

from mmt.data.masking import read_mask
from mmt.scoring.word_accuracy import as_color_tokens, color_accuracy


def test_a_quotation_mark_does_not_hide_a_colour():
    translations = as_color_tokens(["Ein „Rotes“ Auto."], True, "de")
    references = as_color_tokens(["Ein (rotes) Auto."], True, "de")
    scores = color_accuracy(["a red car ."], translations, references, read_mask("colors"), "de")
    assert scores == {"color_accuracy": 1, "color_words": 1}
