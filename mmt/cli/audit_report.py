"""An audit's verdict on the terminal, and the page of an audit of another toolkit's files."""

import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2

from mmt.auditing.files import changed_share
from mmt.scoring.audit import PROVES, Audit
from mmt.scoring.scored_files import Sides
from mmt.scoring.sentence_metrics import sentence_chrf
from mmt.support.console import say
from mmt.support.files import digest, file_digest, write_json, write_text
from mmt.support.table import Number, Table

Shown = tuple[dict[str, Any], str]  # with --json, and without
EXAMPLES = 10
ROLES = ("With the right images", "With wrong images", "Text-only")


def comparison_table(audit: Audit) -> Table:
    return Table.of(
        {
            "against": rival,
            "metric": row.scale.label,
            "right images": Number(row.a, row.scale.digits),
            "rival": Number(row.b, row.scale.digits),
            "difference, with its interval": row.difference_text,
            "": row.verdict,
        }
        for rival, rows in audit.comparisons.items()
        for row in rows
    )


def verdict_text(audit: Audit, warnings: Sequence[str]) -> str:
    lines = [f"Verdict: {audit.verdict.sentence}.", *(f"Warning: {line}" for line in warnings)]
    return "\n\n".join(
        [comparison_table(audit).text(), "\n".join(lines), textwrap.fill(PROVES, 100)]
    )


def contrastive_text(found: Mapping[str, Any]) -> str:
    return (
        "Contrastive accuracy, by {judged_by}: {accuracy:.1f}% of {sentences:,} sentences, 95% "
        "interval [{low:.1f}, {high:.1f}]. A system that ignores the image scores 50."
    ).format_map(found)


def report_on_files(audit: Audit, sides: Sides, paths: list[list[Path]], out: Path) -> Shown:
    """Write its page. Each audit that differs has a folder of its own, so none replaces another."""
    found, start = audit.to_json() | {"signature": sides.signatures[0]}, ""
    if sides.translations:
        found |= {"changed_share": changed_share(sides), "warnings": sides.warnings}
        start = f"Wrong images changed {found['changed_share']:.1%} of the translations. "
    content = [found, [list(map(file_digest, side)) for side in paths]]
    folder = out.expanduser() / "audits" / f"files-{digest(content)[:8]}"
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    template = jinja2.Environment(loader=loader, autoescape=True).get_template("audit_report.html")
    files = dict(zip(ROLES, paths, strict=False))
    page = template.render(
        found, table=comparison_table(audit), files=files, examples=_examples(sides)
    )
    write_json(folder / "verdict.json", found)
    write_text(folder / "report.html", page)
    say(f"Report: {folder / 'report.html'}")
    text = f"{start}({found['signature']})\n\n{verdict_text(audit, sides.warnings)}"
    return found | {"report": str(folder / "report.html")}, text


def _examples(sides: Sides) -> list[tuple[int, str, str, str]]:
    """The first run's sentences that a wrong image harmed most: line, reference, both outputs."""
    if not sides.translations:
        return []
    right, wrong = (files[0] for files in sides.translations[:2])
    harm = sentence_chrf(right, sides.references) - sentence_chrf(wrong, sides.references)
    rows = [row for row in (-harm).argsort(kind="stable") if right[row] != wrong[row]]
    return [(row + 1, sides.references[row], right[row], wrong[row]) for row in rows[:EXAMPLES]]
