"""Write an audit's report, and put its verdict into what `mmt audit` prints.

The *verdict* says whether a system gains from its image, and whether it depends on it. `live.py`
and `files.py` both end here, once they have stored the audit as an experiment of `mmt-grid`.
"""

import textwrap
from typing import Any, NamedTuple

from grid.analysis.findings import Finding
from grid.analysis.results import Results
from grid.summary import summary, write_report
from mmt.scoring.verdict import Dependence

LINE_WIDTH = 100


class AuditAnswer(NamedTuple):
    """What the command prints with `--json`, and without it."""

    json: dict[str, Any]
    text: str


def report_and_answer(results: Results) -> AuditAnswer:
    """Write the report on a stored audit, and return its one verdict as JSON and as text."""
    report = write_report(results)
    (finding,) = report.findings.verdicts

    paragraphs = []
    if "verdicts" in report.tables:
        paragraphs.append(report.tables["verdicts"].text())
    paragraphs.append(summary(report))
    if finding.limits:
        paragraphs.append(textwrap.fill(finding.limits, LINE_WIDTH))

    page = results.experiment.folder / "report.html"
    return AuditAnswer(_verdict_json(finding) | {"report": str(page)}, "\n\n".join(paragraphs))


def _verdict_json(finding: Finding) -> dict[str, Any]:
    """Return the entry of `verdicts.json`, with the two keys that `mmt audit` gives more fully.

    Its `comparisons` are all that were made, each saying whether it `decides`. Its `dependence` is
    the comparison with wrong images, with what that `says`, or None if nothing can be said.
    """
    entry = finding.to_json()
    deciding = [comparison | {"decides": True} for comparison in entry["comparisons"]]
    others = [comparison | {"decides": False} for comparison in entry.pop("other_comparisons")]

    dependence = None
    cost = finding.verdict.cost
    if cost and finding.verdict.dependence != Dependence.NOT_AUDITED:
        dependence = {"metric": cost.scale.label.lower(), "says": entry["dependence"]}
        dependence |= cost.to_json()
    fuller = {"comparisons": deciding + others, "dependence": dependence}
    return entry | fuller | {"limits": finding.limits}
