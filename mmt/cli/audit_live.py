"""`mmt audit SYSTEM`."""

import re
import shlex
from pathlib import Path
from typing import Any

import yaml

from mmt.auditing.options import AUDIT_KEYS, AuditConfig, OwnModel, Server, kind_and_name
from mmt.auditing.own_model import pair_of
from mmt.auditing.server import only_model
from mmt.cli.audit_report import Shown, contrastive_text, verdict_text
from mmt.data.readers.download import data_root
from mmt.resolve import KEYS, spelled_as
from mmt.scoring.metric_lookup import find_metric
from mmt.scoring.scored_files import metric_named
from mmt.speed.hardware import prepare
from mmt.store.audit_verdict import audit_of
from mmt.store.folders import Store
from mmt.store.sentence_counts import Measure, SentenceCounts
from mmt.support.command_line import IfChanged
from mmt.support.console import counted, say
from mmt.support.files import digest, write_text
from mmt.trial.audit import AuditTrial
from mmt.trial.data_folder import DataFolder
from mmt.trial.kinds import key_warnings
from mmt.trial.run import run_trial

Keys = dict[str, str]


def audit_live(
    keys: Keys,
    data: Path | None,
    out: Path,
    device: str,
    dry_run: bool,
    rerun: bool,
    if_changed: IfChanged,
    metric_name: str | None,
    margin: float | None,
) -> Shown:
    root, store, metric = data_root(data), Store(out), metric_named(metric_name or "bleu")
    keys = _completed(keys, root)
    config, hardware = (
        AuditConfig.of(spelled_as(keys, KEYS | AUDIT_KEYS)),
        prepare(device, "float32"),
    )
    trial = AuditTrial(config, DataFolder(root))
    for line in key_warnings(keys, config):
        say(line)
    if trial.hidden_words:
        say(str(trial.hidden_words))
    if dry_run:
        calls = trial.calls_left(store, hardware)
        return {"calls": calls}, f"It would make {counted(calls, 'call')}."
    result = run_trial(config, trial.data, store, hardware, rerun, if_changed=if_changed)

    others = [find_metric(name) for name in ("bleu", "chrf", "nll") if name != metric.name]
    measures = [Measure.of(metric, margin), *map(Measure.of, others)]
    texts = {config.system.pair: {split.name: split for split in trial.splits}}
    audit = audit_of(result["id"], SentenceCounts(store, texts), measures)
    sections = {"metric": metric.name, "margin": measures[0].scale.margin}
    space = _write_space(store, config, keys, sections)
    words = ["mmt-grid", "--space", space, "--data", root, "--out", store.root, "--report-only"]
    say(f"It is stored in {result['folder']}. For its report:\n  {shlex.join(map(str, words))}")

    known = {key: result[key] for key in ("id", "folder", "config", "scores", "signatures")}
    found = audit.to_json() | known | {"warnings": result.get("warnings", [])}
    paragraphs = [f"{config.audit.label}, on {' + '.join(result['scores'])}"]
    for split in trial.splits:
        if "contrastive_low" in (scores := result["scores"][split.name]):
            own = {part: scores[f"contrastive_{part}"] for part in ("accuracy", "low", "high")}
            own["sentences"] = len(split)
            own["judged_by"] = "perplexity" if "nll" in scores else "translations"
            found = own | found
            paragraphs.append(f"{split.name}: {contrastive_text(own)}")
    return found, "\n\n".join([*paragraphs, verdict_text(audit, found["warnings"])])


def _completed(keys: Keys, root: Path) -> Keys:
    """With what the system or the data can tell, so that the user need not."""
    kind, name = kind_and_name(keys["audit"])
    if kind is Server and "served_model" not in keys:
        keys = keys | {"served_model": only_model(name)}
    if "pair" in keys:
        return keys
    if kind is OwnModel:
        return keys | {"pair": pair_of(Path(name))}
    return keys | {"pair": DataFolder(root).own_pair("en-de")}


def _write_space(store: Store, config: AuditConfig, keys: Keys, sections: dict[str, Any]) -> Path:
    """Of this one cell. The grid makes its report from that."""
    flat, label = config.flat(), re.sub(r"[^\w.-]", "_", config.audit.label.removesuffix(".py"))
    fixed = {key: flat[key] for key in keys if key in flat and key != "seed"}
    space = {"fixed": fixed} | {key: value for key, value in sections.items() if value}
    text = yaml.safe_dump(space, allow_unicode=True, sort_keys=False)
    path = store.root / "audits" / f"audit-{label[:80]}.yaml"
    if path.exists() and path.read_bytes() != text.encode():
        path = path.with_stem(f"{path.stem}-{digest(text)[:6]}")
    write_text(path, text)
    return path
