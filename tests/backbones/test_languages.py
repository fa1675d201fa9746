"""Which pair a Marian model is asked for, with tokenisers that only name their languages."""

from types import SimpleNamespace

import pytest

from mmt.backbones.pretrained_languages import Direction, direction
from mmt.errors import InputError

CHINESE = "cmn cmn_Hans cmn_Hant yue_Hant wuu lzh"


def prefix(own, targets, pair):
    source, target = own.split("-")
    tokens = [f">>{code}<<" for code in targets.split()]
    tokenizer = SimpleNamespace(source_lang=source, target_lang=target, get_vocab=lambda: tokens)
    return direction(
        "it", SimpleNamespace(model_type="marian"), tokenizer, pair, Direction()
    ).prefix


@pytest.mark.parametrize(
    ("own", "targets", "pair", "expected"),
    [
        ("eng-zho", CHINESE, "en-zh", ">>cmn_Hans<< "),
        ("en-zh", CHINESE, "en-zh", ">>cmn_Hans<< "),
        ("eng-ara", "ara ara_Latn arq arz", "en-ar", ">>ara<< "),
        ("eng-ara", "", "en-ar", ""),
        ("vie-eng", "", "vi-en", ""),
        ("gem-eng", "", "de-en", ""),
        ("en-ROMANCE", "fr fr_BE fr_CA es", "en-fr", ">>fr<< "),
    ],
)
def test_the_targets_token_is_sent_where_one_is_needed(own, targets, pair, expected):
    assert prefix(own, targets, pair) == expected


@pytest.mark.parametrize(
    ("own", "targets", "pair", "told"),
    [
        ("vie-eng", "", "de-en", "translates vie-eng"),
        ("ceb-eng", "", "de-en", "translates ceb-eng"),
        ("en-zh", CHINESE, "en-ja", "task_prefix"),
    ],
)
def test_a_model_of_other_languages_is_refused(own, targets, pair, told):
    with pytest.raises(InputError, match=told):
        prefix(own, targets, pair)
