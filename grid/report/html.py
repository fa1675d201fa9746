"""`report.html`: one file that needs no network. Its tables and figures are also saved apart."""

import base64
from pathlib import Path

import jinja2

from grid.analysis.attribution import Findings
from grid.analysis.seed_groups import SeedGroup
from grid.plan import Plan
from grid.report import tables
from grid.report.figures import charts
from grid.report.formats import Table
from mmt.scoring.sentence_metrics import label_of
from mmt.support.files import replacing, write_text

MAX_EXAMPLES = 6  # systems whose most changed sentences are shown


def write_report(
    plan: Plan,
    systems: list[SeedGroup],
    findings: Findings,
    further: dict[str, Table] | None = None,
) -> Path:
    folder, done = plan.store.space(plan.space.name), [each for each in systems if each.results]
    shown = {"scores": tables.scores(plan, systems)} | (further or {})
    if findings.contrasts:
        shown["comparisons"] = tables.comparisons(findings.contrasts)
    if any("reward" in system.settings for system in done):
        shown["rewards"] = tables.rewards(done)
    drawn = charts(done)
    with replacing(folder / "tables") as temporary:
        for name, table in shown.items():
            write_text(temporary / f"{name}.csv", table.csv())
            write_text(temporary / f"{name}.tex", table.latex())
    with replacing(folder / "figures") as temporary:
        temporary.mkdir()
        for chart in drawn:
            write_text(temporary / f"{chart.name}.svg", chart.svg)

    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["base64"] = lambda text: base64.b64encode(text.encode()).decode()
    template = Path(__file__).with_name("template.html").read_text(encoding="utf-8")
    seeing = [
        a.system
        for a in findings.attributions
        if any(r.get("most_changed") for r in a.system.results[:1])
    ]
    page = environment.from_string(template).render(
        space=plan.space,
        trials=(sum(cell.status() == "done" for cell in plan.cells), len(plan.cells)),
        troubles=tables.waiting(plan.cells) + tables.failures(plan.cells),
        findings=findings,
        plan=plan,
        columns={name: plan.metrics[name] for name in (plan.primary, "bleu", "nll")},
        label_of=label_of,
        answers=tables.regularization_answers(plan, findings),
        interval=tables.interval,
        tables=shown,
        charts=drawn,
        seeing=seeing[:MAX_EXAMPLES],
        signatures=sorted({each.results[0]["signatures"]["bleu"] for each in done}),
    )
    write_text(folder / "report.html", page)
    return folder / "report.html"
