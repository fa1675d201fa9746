"""The tables for a paper's appendix: the settings that had an effect, the systems, the software.

A setting is listed unless its system's account says that it had no effect. So a new key, or an
option of a plug-in, appears here without any change to this file.

`Methods.tables` calls this module. A *system* is one choice of all the settings but the seed, and a
`SeedGroup` holds its runs. A *key* is the name of a setting, and it is *swept* if it differs among
the systems. An *account* (see `account.py`) is what one system tells the report's methods section
about itself. `Groups` finds a short name for several systems, and a *natural* group is one such as
the LSTMs.
"""

from collections import defaultdict
from collections.abc import Sequence

from grid.analysis.experiment import SeedGroup
from grid.report.methods import provenance
from grid.report.methods.account import Account
from grid.report.methods.images import count_shuffles
from grid.report.methods.statements import ALL, Groups, Systems, split_by_values, values_of
from grid.report.methods.words import either, value_text
from mmt.store.records import HELD_OUT_SET
from mmt.support.table import Column, Row, Table

# The sections of the table of settings, in order, with what each key is called there.
SECTIONS = {
    "Data": {
        "pair": "Languages",
        "mask": "Hidden source words",
        "min_test_sentences": "Test sentences asked for",
        "merges": "Byte-pair merges",
        "max_training_tokens": "Longest training pair, in tokens",
        "trainer_raw": "Untokenised text",
    },
    "Model": {
        "backbone": "Translator",
        "layers": "Layers on each side",
        "width": "Width",
        "feed_forward": "Feed-forward width",
        "heads": "Attention heads",
        "dropout": "Dropout",
        "adapt": "Adaptation",
        "lora_rank": "LoRA rank",
        "task_prefix": "Task prefix",
        "language_codes": "Language codes",
        "trainer": "Training program",
    },
    "Images": {
        "fusion": "Fusion",
        "features": "Features or control",
        "feature_norm": "Scaling of features",
        "trainer_regions": "Features of regions",
        "objects": "Detected objects",
        "mlp_width": "Width of the MLP",
        "mlp_form": "Form of the MLP",
        "image_attention": "Attention over regions",
        "image_dropout": "Dropout of features",
        "attention_dropout": "Dropout of attention to regions",
        "imagination_share": "Image prediction's share of the loss",
        "imagination_margin": "Image prediction's margin",
        "graph_layers": "Most encoder layers",
        "capsules": "Capsules",
        "routing_rounds": "Rounds of routing",
        "retrieved": "Retrieved images",
        "topic_terms": "Terms that retrieve",
        "bert": "Retriever's text encoder",
        "bert_width": "Width of that encoder",
        "fine_tune_bert": "That encoder is fine-tuned",
        "retriever_width": "Retriever's width",
        "retriever_epochs": "Retriever's epochs",
        "retriever_rate": "Retriever's learning rate",
        "retriever_batch": "Retriever's batch",
    },
    "Training": {
        "objective": "Objective",
        "label_smoothing": "Label smoothing",
        "weight_decay": "Weight decay",
        "learning_rate": "Peak learning rate",
        "schedule": "Schedule",
        "initial_rate": "Rate at the start of warm-up",
        "warmup_updates": "Warm-up, in updates",
        "halve_from_epoch": "First epoch that may halve the rate",
        "adam_beta1": "Adam's β1",
        "adam_beta2": "Adam's β2",
        "clip_norm": "Largest gradient norm",
        "batch_tokens": "Most tokens in a batch",
        "batch_sentences": "Most sentences in a batch",
        "batches_per_update": "Batches to an update",
        "max_updates": "Most updates",
        "max_epochs": "Most epochs",
        "patience": "Patience, in epochs",
        "average_last": "Last epochs to average",
    },
    "Reinforcement learning": {
        "critic_epochs": "Epochs of the critic alone",
        "critic_rate": "Their learning rate",
        "joint_epochs": "Epochs of actor and critic",
        "joint_rate": "Their first learning rate",
        "reward": "Reward",
        "shaping": "Return of a step",
        "rollout_tokens": "Most tokens in a sample",
        "rollout_sentences": "Samples to an update",
    },
    "Audit": {
        "audit": "System",
        "served_model": "Served model",
        "audit_splits": "Sets",
        "audit_limit": "Most sentences of a set",
        "audit_prompt": "Prompt",
        "reply_tokens": "Most tokens in a reply",
        "image_tiles": "Photos are cut into tiles",
        "request_fields": "Further fields of a request",
        "audit_extract": "Translation's place in a reply",
        "audit_as_is": "Replies are scored as they are",
        "audit_seed": "Seed of shuffles and noise",
    },
    "Evaluation": {
        "beam": "Beam width",
        "length_penalty": "Length penalty",
        "output_ratio": "Most output tokens per source token",
        "output_margin": "Further output tokens allowed",
        "audit_shuffles": "Shuffles of the images",
    },
}
OTHER_SECTION = "Other options"  # those of plug-ins and of outside trainers
SETTING_COLUMNS = [Column("setting"), Column("key"), Column("value"), Column("applies to")]


def effective_keys(account: Account) -> list[str]:
    """List the keys that had an effect on a system's runs."""
    system = account.system
    idle = account.idle_keys()
    if not count_shuffles(system):
        idle.add("audit_shuffles")
    if HELD_OUT_SET not in system.splits or not system.settings.get("min_test_sentences"):
        idle.add("min_test_sentences")
    if system.settings["mask"] == "none":
        idle.add("mask")
    # A limit that is None and a text that is empty are not in force.
    in_force = [key for key, value in system.settings.items() if value not in (None, "")]
    return [key for key in in_force if key not in idle]


def _systems_by_key(accounts: Sequence[Account]) -> dict[str, list[SeedGroup]]:
    """Return each key that had an effect, with the systems on which it had one."""
    systems: dict[str, list[SeedGroup]] = defaultdict(list)
    for account in accounts:
        for key in effective_keys(account):
            systems[key].append(account.system)
    return dict(systems)


def _parts_with_one_value(key: str, systems: Systems, groups: Groups) -> list[Systems] | None:
    """Split the systems by their value of a key, if a short name fits each part.

    Otherwise return None, and the table of systems gives each system's value.
    """
    parts = split_by_values([key], systems)
    # Of a swept key, the name might be no more than "the systems with this value".
    is_swept = key in systems[0].experiment.design.varying
    if len(parts) == 1 and groups.name(systems) and not is_swept:
        return parts
    return parts if groups.are_natural(parts) else None


def settings_table(accounts: Sequence[Account], groups: Groups) -> Table:
    """Tabulate every setting that had an effect, with the systems on which it had it."""
    unlisted = _systems_by_key(accounts)
    rows = []
    for section, labels in SECTIONS.items():
        for key, label in labels.items():
            if key in unlisted:
                cells = _setting_cells(key, unlisted.pop(key), groups)
                rows += [
                    Row([label, key, *value_and_systems], section) for value_and_systems in cells
                ]
    for key, systems in unlisted.items():
        cells = _setting_cells(key, systems, groups)
        rows += [Row(["", key, *value_and_systems], OTHER_SECTION) for value_and_systems in cells]

    caption = "Those that never came into play, such as a limit that no run reached, are left out."
    if any(row.cells[-1] for row in rows):
        caption += " A row that names no systems applies to them all."
    return Table(SETTING_COLUMNS, rows, "Settings", caption).without_empty_columns()


def _setting_cells(key: str, systems: Systems, groups: Groups) -> list[tuple[str, str]]:
    """Return the table's rows for one key, each as a value and the systems that it applies to.

    The second cell is empty if the value applies to all. If no short names fit the systems, there
    is one row with every value, which points to the table of systems.
    """
    parts = _parts_with_one_value(key, systems, groups)
    if parts is None:
        return [(either(values_of(key, systems)), "see the table of systems")]
    cells = []
    for part in parts:
        applies_to = "" if groups.are_exactly(ALL, part) else groups.name(part)
        cells.append((values_of(key, part)[0], applies_to or ""))
    return cells


def software_table(accounts: Sequence[Account]) -> Table:
    """Tabulate the hardware, the pretrained models, the metrics' signatures and the versions."""
    systems = [account.system for account in accounts]
    facts = provenance.environment(accounts)
    for metric, texts in provenance.signatures(systems[0].experiment, systems).items():
        facts[f"{metric} signature"] = texts
    facts |= provenance.versions(accounts)
    facts["Commit of mmt-grid"] = provenance.commits(systems)

    rows = []
    for label, values in facts.items():
        rows += [Row([label, value]) for value in values]
    caption = "An item has several rows if the trials differ in it."
    return Table([Column("item"), Column("value")], rows, "Software", caption)


def systems_table(accounts: Sequence[Account], groups: Groups) -> Table:
    """Tabulate what each system is, the settings that are its own, and how its runs went.

    A system's own settings are those for which the table of settings could only list all the
    values.
    """
    own_settings: dict[SeedGroup, list[str]] = defaultdict(list)
    for key, systems in _systems_by_key(accounts).items():
        if _parts_with_one_value(key, systems, groups) is None:
            for system in systems:
                own_settings[system].append(f"{key}={value_text(key, system.settings[key])}")

    records = []
    for account in accounts:
        system = account.system
        outcomes = [f"{label}: {text}" for label, text in account.outcomes().items() if text]
        records.append(
            {
                "system": system.experiment.space.display(system.name),
                "what it is": account.phrase,
                "its own settings": ", ".join(own_settings[system]),
                "its runs": "; ".join(outcomes),
            }
        )
    caption = "Each also has the values that the table of settings gives for it."
    return Table.of(records, "Systems", caption).without_empty_columns()
