"""`mmt audit SYSTEM`: run a finished system in this process, and give the verdict on it.

The *verdict* says whether the system does better with the right images than with others. *Keys* are
the user's settings, and a *call* is one request to the system.

The audit is one *trial*, which is a stored run. It is then written down as a *space*, the YAML file
that describes an experiment of `mmt-grid`, with just that trial. So the same analysis and report
serve for it, now and later. `mmt/cli/audit.py` is the caller.
"""

import re
import shlex
from pathlib import Path
from typing import Any

import yaml

from grid.audit.answer import AuditAnswer, report_and_answer
from grid.plan.plan import Plan
from grid.space_files import read_space
from grid.sweep import record_with_data
from mmt.auditing.contrastive_files import describe_accuracy
from mmt.auditing.options import AUDIT_KEYS, AuditConfig, OwnModel, Server, kind_and_name
from mmt.auditing.own_model import pair_of
from mmt.auditing.server_protocol import only_model
from mmt.resolve import KEYS, spelled_as
from mmt.scoring.sentence_metrics import Metric, scale_of
from mmt.speed.hardware import prepare
from mmt.store.folders import Store
from mmt.support.command_line import IfChanged
from mmt.support.console import counted, say
from mmt.support.files import digest, write_text
from mmt.trial.audit import AuditTrial
from mmt.trial.data_folder import DataFolder
from mmt.trial.kinds import key_warnings
from mmt.trial.run import run_trial

Keys = dict[str, str]  # as the user typed them
LONGEST_LABEL = 80  # characters of a system's name that go into the name of its space
RESULT_KEYS = ("id", "folder", "config", "scores", "signatures")  # that `--json` prints too


class LiveAudit:
    """One system on one data folder, as the keys of `mmt audit` describe it."""

    def __init__(self, keys: Keys, data_root: Path, store: Store, device: str) -> None:
        """Resolve the keys and prepare the trial. Print any warnings, and what a mask hides."""
        self._data = DataFolder(data_root)
        self._store = store
        self._keys = _with_inferred_keys(keys, self._data)
        self._config = AuditConfig.of(spelled_as(self._keys, KEYS | AUDIT_KEYS))
        self._hardware = prepare(device, "float32")
        self._trial = AuditTrial(self._config, self._data)
        for line in key_warnings(self._keys, self._config):
            say(line)
        if self._trial.inputs.hidden_words:
            say(str(self._trial.inputs.hidden_words))

    def count_calls(self) -> AuditAnswer:
        """Say how many calls have no stored answer yet, and make none of them.

        A user can so learn the size of an audit before it takes any time or money.
        """
        calls = self._trial.calls_left(self._store, self._hardware)
        return AuditAnswer({"calls": calls}, f"It would make {counted(calls, 'call')}.")

    def run(
        self, metric: Metric, margin: float | None, rerun: bool, if_changed: IfChanged
    ) -> AuditAnswer:
        """Make the calls that are left, write the report, and return the verdict."""
        store = self._store
        result = run_trial(
            self._config, self._data, store, self._hardware, rerun, if_changed=if_changed
        )
        space_file = self._write_space(metric, margin)
        plan = Plan(read_space(str(space_file)), {}, self._data, store)
        answer = report_and_answer(record_with_data(plan))

        command = ["mmt-grid", "--space", str(space_file), "--data", str(self._data.root)]
        command += ["--out", str(store.root), "--report-only"]
        say(f"It is stored in {result['folder']}. This command also puts it into MLflow:")
        say(f"  {shlex.join(command)}")
        return self._with_result(answer, result)

    def _write_space(self, metric: Metric, margin: float | None) -> Path:
        """Write the space that describes this audit, and return its path.

        If a different audit has a file of that name, a hash is added, so that neither replaces the
        other.
        """
        resolved = self._config.flat()
        fixed = {key: resolved[key] for key in self._keys if key in resolved and key != "seed"}
        space: dict[str, Any] = {"fixed": fixed, "metric": metric.name}
        if margin is not None or scale_of(metric).margin:
            space["margin"] = scale_of(metric, margin).margin
        text = yaml.safe_dump(space, allow_unicode=True, sort_keys=False)

        label = re.sub(r"[^\w.-]", "_", self._config.audit.label.removesuffix(".py"))
        path = self._store.root / "audits" / f"audit-{label[:LONGEST_LABEL]}.yaml"
        if path.exists() and path.read_bytes() != text.encode():
            path = path.with_stem(f"{path.stem}-{digest(text)[:6]}")
        write_text(path, text)
        return path

    def _with_result(self, answer: AuditAnswer, result: dict[str, Any]) -> AuditAnswer:
        """Add the trial's own scores to the verdict, with its accuracy on any contrastive set.

        Such a set gives each ambiguous sentence twice, with two images. It is known here by having
        an interval of that accuracy among its scores.
        """
        as_json = answer.json | {key: result[key] for key in RESULT_KEYS}
        paragraphs = [f"{self._config.audit.label}, on {' + '.join(result['scores'])}"]
        for name, scores in result["scores"].items():
            if "contrastive_low" not in scores:
                continue
            split = self._data.splits(self._config.system.pair)[name]
            accuracy = {
                "accuracy": scores["contrastive_accuracy"],
                "low": scores["contrastive_low"],
                "high": scores["contrastive_high"],
                "sentences": len(split.first(self._config.audit.audit_limit)),
                "judged_by": "perplexity" if "nll" in scores else "translations",
            }
            as_json = accuracy | as_json  # With several such sets, the JSON has the first.
            paragraphs.append(f"{name}: {describe_accuracy(accuracy)}")
        return AuditAnswer(as_json, "\n\n".join([*paragraphs, answer.text]))


def _with_inferred_keys(keys: Keys, data: DataFolder) -> Keys:
    """Add the keys that the system or the data can tell, so that the user need not give them.

    A server is asked for the name of its only model. The language pair is that of a model which was
    trained by this project, or else that of the data folder.
    """
    kind, name = kind_and_name(keys["audit"])
    if kind is Server and "served_model" not in keys:
        keys = keys | {"served_model": only_model(name)}
    if "pair" in keys:
        return keys
    if kind is OwnModel:
        return keys | {"pair": pair_of(Path(name))}
    return keys | {"pair": data.own_pair("en-de")}
