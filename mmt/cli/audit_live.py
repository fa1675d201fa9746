"""`mmt audit SYSTEM`."""

import re
import shlex
from pathlib import Path
from typing import Any

import yaml

from mmt.audit_keys import AuditConfig, OwnModel, Server, kind_and_name
from mmt.auditing.own_model import pair_of
from mmt.auditing.server import only_model
from mmt.cli import options
from mmt.cli.audit_text import Shown, contrastive_result, verdict_text
from mmt.cli.scoring import metric_named
from mmt.errors import InputError
from mmt.resolve import resolve, unheeded
from mmt.scoring.sentence_metrics import Metric, find_metric, sentence_counts
from mmt.speed.hardware import prepare
from mmt.support.console import counted, say
from mmt.support.files import digest, write_text
from mmt.trial.audit import AuditTrial
from mmt.trial.audit_verdict import verdict_on
from mmt.trial.data_folder import DataFolder
from mmt.trial.inputs import hidden_words
from mmt.trial.results_folder import Store, TrialFolder
from mmt.trial.run import run_trial

Keys = dict[str, str]


def audit_live(
    keys: Keys,
    data: Path | None,
    out: Path,
    device: str,
    dry_run: bool,
    rerun: bool,
    metric_name: str | None,
    margin: float | None,
) -> Shown:
    root, store, metric = options.data_root(data), Store(out), metric_named(metric_name or "bleu")
    keys = _completed(keys, root)
    config, hardware = resolve(keys), prepare(device, "float32")
    if not isinstance(config, AuditConfig):
        raise InputError(f"'{keys['audit']}' names no system to audit.")
    for line in unheeded(keys, config):
        say(line)
    trial = AuditTrial(config, DataFolder(root))
    if config.system.mask != "none":
        say(str(hidden_words(config, trial.data)))
    if dry_run:
        return _calls(trial.calls_left(store, hardware))
    result = run_trial(config, trial.data, store, hardware, rerun)
    folder, margin = store.trial(result["id"]), metric.kind.margin if margin is None else margin
    others = (
        each for each in map(find_metric, ("bleu", "chrf", "nll")) if each.name != metric.name
    )
    margins = [(metric, margin), *((each, each.kind.margin) for each in others)]
    splits = trial.data.splits(config.system.pair)
    verdict = verdict_on(folder, splits, margins, _counting(trial, folder, margins))
    space = _write_space(store, config, keys, {"metric": metric.name, "margin": margin or None})
    words = ["mmt-grid", "--space", space, "--data", root, "--out", store.root, "--report-only"]
    say(f"It is stored in {folder.path}. For its report:\n  {shlex.join(map(str, words))}")
    known = {key: result[key] for key in ("id", "folder", "config", "scores", "signatures")}
    known["warnings"] = result.get("warnings", [])
    heading = f"{config.audit.label}, on {' + '.join(result['scores'])}"
    found, paragraphs = verdict.to_json() | known, [heading]
    judged_by = "perplexity" if "NLL" in verdict.digits else "translations"
    for split in (s for s in trial.splits if "contrastive_low" in result["scores"][s.name]):
        own = result["scores"][split.name]
        accuracy, low, high = (own[f"contrastive_{part}"] for part in ("accuracy", "low", "high"))
        contrastive, text = contrastive_result(accuracy, low, high, len(split), judged_by)
        found, paragraphs = contrastive | found, [*paragraphs, f"{split.name}: {text}"]
    return found, "\n\n".join([*paragraphs, verdict_text(verdict, known["warnings"])])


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


def _calls(count: int) -> Shown:
    return {"calls": count}, f"It would make {counted(count, 'call')}."


def _counting(trial: AuditTrial, folder: TrialFolder, margins: list[tuple[Metric, float]]) -> Any:
    metrics, pair = {metric.name: metric for metric, _ in margins}, trial.config.system.pair

    def counts(metric: str, name: str, images: str) -> Any:
        split, lines = (
            next(s for s in trial.splits if s.name == name),
            folder.translations(name, images),
        )
        if len(lines) != len(split):
            raise InputError(" ".join(folder.damage()) or f"{folder.path} lacks translations.")
        found = sentence_counts(metrics[metric], pair, split.source, lines, split.references)
        found[folder.failed_rows(name, images)] = 0
        return found

    return counts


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
