"""A config in terms that need neither its plug-ins nor this release's keys to be compared."""

from typing import Any

from mmt.audit_keys import AuditConfig
from mmt.auditing.lookup import subject_of
from mmt.backbones import backbone_of
from mmt.config import Config
from mmt.data.masking import POSITIONS, mask_files, read_mask
from mmt.fusions.lookup import fusion_of
from mmt.objectives import stages_of
from mmt.support.files import digest, file_digest


def system_facts(config: Config) -> dict[str, Any]:
    if isinstance(config, AuditConfig):
        return _audit_facts(config)
    facts = {key: value for each in config.sections() for key, value in each.hashed().items()}
    facts |= {f"{key} code": each.identity for key, each in config.plug_ins.items()}
    revisions = {key: getattr(each.kind, "revision", 1) for key, each in config.components.items()}
    revisions["fusion"] = fusion_of(config).kind.revision_with(config.fusion)
    for number in [*revisions.values(), *(stage.revision for stage in stages_of(config))]:
        if number != 1:
            facts.setdefault("revisions", []).append(number)
    if revision := backbone_of(config).kind.base_revision():
        facts["backbone code"] = revision
    return facts | _mask_code(config.system.mask)


def _audit_facts(config: AuditConfig) -> dict[str, Any]:
    flat, options = config.flat(), config.audit
    keys = ("pair", "mask", "audit_shuffles", "audit_seed", "audit_splits", *options.deciding)
    keys += ("audit_limit",) if options.audit_limit else ()
    named = {"audit": options.label, "audit code": subject_of(config).identity}
    return {key: flat[key] for key in keys} | named | _mask_code(config.system.mask)


def _mask_code(mask: str) -> dict[str, str]:
    if mask.startswith(POSITIONS):
        return {"mask code": digest(list(map(file_digest, mask_files(mask))))}
    return {"mask code": digest(read_mask(mask).to_json())} if mask_files(mask) else {}
