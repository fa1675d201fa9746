"""`report.html`: one file that needs no network. Its tables and figures are also saved apart."""

import base64
from pathlib import Path

import jinja2

from grid import summary
from grid.attribution import Findings
from grid.figures import charts
from grid.plan import Plan
from grid.systems import System
from mmt.files import replacing, write_text

MAX_EXAMPLES = 6  # systems whose most changed sentences are shown


def write_report(plan: Plan, systems: list[System], findings: Findings) -> Path:
    folder, done = plan.store.space(plan.space.name), [each for each in systems if each.results]
    tables = {"scores": summary.scores(plan, systems)}
    if findings.contrasts:
        tables["comparisons"] = summary.comparisons(findings.contrasts)
    if any(system.settings["objective"] == "a2c" for system in done):
        tables["rewards"] = summary.rewards(done)
    drawn = charts(done)
    with replacing(folder / "tables") as temporary:
        for name, table in tables.items():
            write_text(temporary / f"{name}.csv", table.csv())
            write_text(temporary / f"{name}.tex", table.latex())
    with replacing(folder / "figures") as temporary:
        temporary.mkdir()
        for chart in drawn:
            write_text(temporary / f"{chart.name}.svg", chart.svg)

    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["base64"] = lambda text: base64.b64encode(text.encode()).decode()
    template = Path(__file__).with_suffix(".html").read_text(encoding="utf-8")
    seeing = [a.system for a in findings.attributions if a.system.results[0].get("most_changed")]
    page = environment.from_string(template).render(
        space=plan.space,
        trials=(sum(len(system.results) for system in systems), len(plan.cells)),
        troubles=summary.waiting(plan.cells) + summary.failures(plan.cells),
        findings=findings,
        interval=summary.interval,
        tables=tables,
        charts=drawn,
        seeing=seeing[:MAX_EXAMPLES],
        signatures=sorted({each.results[0]["signatures"]["bleu"] for each in done}),
    )
    write_text(folder / "report.html", page)
    return folder / "report.html"
