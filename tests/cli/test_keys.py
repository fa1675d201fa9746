"""`mmt keys`."""

import json

from mmt.auditing.options import AUDIT_KEYS
from mmt.resolve import KEYS
from mmt.trial.own_trainer.options import TRAINER_KEYS
from mmt.trial.spelling import SHIPPED_KEYS


def test_every_key_has_one_meaning_and_its_defaults(mmt):
    listed = json.loads(mmt("keys", "--json").stdout)
    keys = {each["key"]: each for each in listed}
    assert len(listed) == len(keys)
    assert keys.keys() == KEYS | AUDIT_KEYS | TRAINER_KEYS == SHIPPED_KEYS
    assert not [key for key, each in keys.items() if "no meaning" in each["meaning"]]
    assert keys["max_updates"]["default"] == 8000 and keys["layers"]["default"] == 4
    assert keys["max_updates"]["other_defaults"] == {
        "backbone=lstm": None,
        "fusion=rmmt": 15_000,
        "fusion=rmmt_max": 15_000,
        "backbone=hf:NAME": None,
    }
    assert keys["max_epochs"]["other_defaults"]["backbone=lstm objective=a2c"] == 20
    assert keys["mlp_width"]["applies_to"] == ["fusion=concat_mlp"]


def test_one_key_and_a_misspelt_one(mmt):
    shown = mmt("keys", "Label-Smoothing").stdout
    assert "a number from 0, below 1" in shown and "Default: 0.1; 0 with backbone=lstm" in shown
    done = mmt("keys", "dropuot")
    assert done.returncode == 2 and "Did you mean 'dropout'?" in done.stderr
