"""Refusing a mistyped key at once, before the seconds that importing torch takes.

A *key* is the name of a setting, as in `--set dropout=0.3`. The commands call `check_spelling`
first of all. A *plug-in* is a user's own code for a part of a model.
"""

from collections.abc import Iterable

from mmt.auditing.options import AUDIT_KEYS
from mmt.config import SHARED
from mmt.errors import unknown
from mmt.plugins.lookup import PLUG_IN_KEYS, names_plug_in
from mmt.trial.own_trainer.options import TRAINER_KEYS, is_passed_on

# The keys of our backbones, fusions and objectives. They are listed again here, since the classes
# that define them need torch. A test holds the two equal.
COMPONENT_KEYS = """
    adapt attention_dropout bert bert_width capsules critic_epochs critic_rate dropout feed_forward
    fine_tune_bert graph_layers heads image_attention image_dropout imagination_margin
    imagination_share joint_epochs joint_rate language_codes layers lora_rank mlp_form mlp_width
    objects retrieved retriever_batch retriever_epochs retriever_rate retriever_width reward
    rollout_sentences rollout_tokens routing_rounds shaping size task_prefix topic_terms width
"""
SHARED_KEYS: set[str] = set()
for group in SHARED:
    SHARED_KEYS.update(group.model_fields)
SHIPPED_KEYS = SHARED_KEYS | set(COMPONENT_KEYS.split()) | AUDIT_KEYS | TRAINER_KEYS


def check_spelling(settings: Iterable[tuple[str, str]]) -> None:
    """Refuse the first unknown key among these pairs of a key and its value.

    If a value names a plug-in, nothing is refused here, since a plug-in brings keys of its own.
    """
    settings = list(settings)
    for key, value in settings:
        if key in PLUG_IN_KEYS and names_plug_in(value):
            return
    for key, _ in settings:
        if key not in SHIPPED_KEYS and not is_passed_on(key):
            raise unknown("key", key, SHIPPED_KEYS)
