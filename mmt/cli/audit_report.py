"""The report of an audit of another toolkit's files: one page that needs no network."""

from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from mmt.cli.audit_text import comparison_rows
from mmt.scoring.audit import PROVES, Verdict
from mmt.scoring.sentence_metrics import Chrf
from mmt.support.files import digest, file_digest, write_json, write_text

EXAMPLES = 10
ROLES = ("With the right images", "With wrong images", "Text-only")


class Example(NamedTuple):
    line: int
    reference: str
    right: str
    wrong: str


def most_changed(references: list[str], right: list[str], wrong: list[str]) -> list[Example]:
    """The sentences whose chrF a wrong image lowered most."""
    chrf = Chrf(("", ""))
    ours, theirs = (chrf.of(chrf.counts([], lines, references)) for lines in (right, wrong))
    rows = (row for row in (theirs - ours).argsort(kind="stable") if right[row] != wrong[row])
    return [Example(row + 1, references[row], right[row], wrong[row]) for row in rows][:EXAMPLES]


def write_report(
    verdict: Verdict, facts: dict[str, Any], sides: list[list[Path]], out: Path
) -> Path:
    """Each audit that differs has a folder of its own, so none replaces another."""
    found = verdict.to_json() | {key: value for key, value in facts.items() if key != "examples"}
    content = [found, [list(map(file_digest, paths)) for paths in sides]]
    folder = out.expanduser() / "audits" / f"files-{digest(content)[:8]}"
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True
    )
    page = environment.get_template("audit_report.html").render(
        facts,
        sentence=verdict.sentence,
        rows=comparison_rows(verdict),
        files=dict(zip(ROLES, sides, strict=True)),
        limits=PROVES,
    )
    write_json(folder / "verdict.json", found)
    write_text(folder / "report.html", page)
    return folder / "report.html"
