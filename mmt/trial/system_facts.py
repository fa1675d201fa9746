"""A config in terms that need neither its plug-ins nor this release's keys to be compared."""

from typing import Any

from mmt.config import Config
from mmt.data.masking import read_mask
from mmt.objectives import stages_of
from mmt.support.files import digest


def system_facts(config: Config) -> dict[str, Any]:
    facts = {key: value for each in config.sections() for key, value in each.hashed().items()}
    facts |= {f"{key} code": each.identity for key, each in config.plug_ins.items()}
    for each in [*(c.kind for c in config.components.values()), *stages_of(config)]:
        if (revision := getattr(each, "revision", 1)) != 1:
            facts.setdefault("revisions", []).append(revision)
    if config.system.mask.startswith("words:"):
        facts["mask code"] = digest(read_mask(config.system.mask).to_json())
    return facts
