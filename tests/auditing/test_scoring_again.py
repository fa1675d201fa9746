"""A finished audit is scored again just when its answers, its result or our code have changed."""

import json
from pathlib import Path

from mmt.trial import audit
from tests.auditing.test_trial import PAINTER, program


def test_only_a_change_costs_a_new_scoring(painted, tmp_path, mmt, monkeypatch):
    scorings, score = [], audit.AuditTrial._score
    monkeypatch.setattr(audit.AuditTrial, "_score", lambda *a: scorings.append(1) or score(*a))
    arguments = [program(tmp_path, PAINTER), "--data", painted, "--out", tmp_path / "out"]

    def run():
        scorings.clear()
        return json.loads(mmt("audit", *arguments, "--reuse", "--json").stdout)

    first = run()
    assert run() == first and not scorings

    monkeypatch.setattr(audit, "code_versions", lambda: {"source": "edited"})
    assert run() == first and len(scorings) == 1

    result = Path(first["folder"]) / "result.json"
    stored = json.loads(result.read_text())
    stored["scores"]["test"]["bleu"] = 7
    result.write_text(json.dumps(stored))
    assert run()["scores"] == first["scores"]

    (answers,) = tmp_path.glob("out/stages/*/answers.jsonl")
    answers.write_text(answers.read_text().replace("rot", "grau"))
    assert run()["scores"]["test"]["bleu"] < first["scores"]["test"]["bleu"]
