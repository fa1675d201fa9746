"""`report.html`: one file that needs no network. Its tables and figures are also saved apart."""

import base64
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import jinja2

from grid.analysis.attribution import Findings
from grid.analysis.procedure import Procedure
from grid.analysis.seed_groups import SeedGroup
from grid.commands import launch_command
from grid.plan import Plan
from grid.report import answers, changes, gaps, intervals, marks, paper, tables
from grid.report.display import display_name
from grid.report.drawing import Chart
from grid.report.exhibits.making import exhibits
from grid.report.exhibits.sheets import Sheet
from grid.report.figures import charts
from grid.report.formats import Table
from mmt.scoring.sentence_metrics import label_of
from mmt.support.files import replacing, write_text

MAX_EXAMPLES = 6  # systems whose most changed sentences are shown
CAPTIONS = {
    "scores": f"Mean ± standard deviation over seeds. {marks.LEGEND}",
    "metrics": "Every metric on each split, marked as the scores are.",
    "tuning": "The settings that each system chose from, on validation.",
    "contrastive": "The percentage of pairs in which the right translation is the likelier, with "
    "its 95% interval over pairs and seeds. A model that ignores the image scores 50.",
    "comparisons": "Every comparison: the first system minus the second, with its interval.",
    "significance": "The comparisons behind the marks of the scores.",
    "rewards": "Perplexity (lower is better), the reward of single sentences, and BLEU.",
}
METRICS = {
    "bleu": "BLEU, from 0 to 100, is how far the translations' wording matches human ones.",
    "nll": "NLL is how surprised a model is by the human translations, in nats a token. "
    "Lower is better.",
    "chrf": "chrF matches characters in place of words.",
    "sacrebleu": "sacreBLEU is BLEU after standard tokenisation.",
    "ter": "TER counts the edits that a translation needs. Lower is better.",
    "colors": "colors is the percentage of the source's colours that are translated.",
    "meteor": "METEOR also matches stems and synonyms.",
}


def write_report(
    plan: Plan,
    systems: list[SeedGroup],
    findings: Findings,
    further: dict[str, Table] | None = None,
    procedure: Procedure | None = None,
    warnings: Sequence[str] = (),
    public_folder: Path | None = None,
) -> Path:
    """Into the space's folder or, without any sentence or photo, into `public_folder`."""
    folder, has_text = public_folder or plan.store.space(plan.space.name), public_folder is None
    done = [each for each in systems if each.results]
    display = partial(display_name, plan.space)
    made = _tables(plan, systems, findings, further or {}, procedure)
    shown = {name: table.renamed(display) for name, table in made.items()}
    verdicts = intervals.verdict_chart(plan, findings, display)
    named, curves = intervals.named_chart(plan, findings, display), charts(done, procedure)
    methods = paper.methods(plan, done) if done else ""
    papers = exhibits(plan, systems, has_text)
    drawn = list(filter(None, [verdicts, named, *papers.charts, *curves]))
    _save(folder, made, shown, papers.sheets, drawn, methods)

    states, panels = gaps.states(plan), iter(verdicts.panels if verdicts else [])
    seeing = [
        each.system
        for each in findings.attributions
        if changes.changed_share(each.system) is not None
        or any(result.get("most_changed") for result in each.system.results[:1])
    ]
    seeing.sort(key=lambda system: -(changes.changed_share(system) or 0))
    page = _template().render(
        plan=plan,
        space=plan.space,
        display=display,
        label_of=label_of,
        interval=tables.interval,
        trials=(len(states.get("done", [])), len(plan.cells)),
        missing=gaps.by_cause(states),
        resume=launch_command(plan) if states.keys() & gaps.RESUMABLE else "",
        damage=gaps.damage(plan),
        warnings=[w for w in warnings if not any(w in a.warnings for a in findings.attributions)],
        findings=findings,
        overall=answers.overall(findings),
        verdicts=[
            (
                each,
                answers.answer(each, plan),
                next(panels) if each.rows else None,
            )
            for each in findings.attributions
        ],
        rivals=answers.RIVALS,
        metrics=METRICS,
        plot_caption=intervals.CAPTION,
        named_chart=named,
        columns={name: plan.metrics[name] for name in (plan.primary, "bleu", "nll")},
        answers=tables.regularization_answers(plan, findings),
        tables=shown,
        captions=CAPTIONS,
        charts=curves,
        papers=papers,
        figures=drawn,
        shares=[(each.name, changes.changed_share(each)) for each in seeing],
        changes=[changes.changes(plan, each) for each in seeing[:MAX_EXAMPLES] if has_text],
        has_text=has_text,
        methods=methods,
        origin=paper.origin(plan, done),
    )
    write_text(folder / "report.html", page)
    return folder / "report.html"


def _tables(
    plan: Plan,
    systems: list[SeedGroup],
    findings: Findings,
    further: dict[str, Table],
    procedure: Procedure | None,
) -> dict[str, Table]:
    made, done = {"scores": tables.scores(plan, systems)} | further, [s for s in systems if s.done]
    contrasts = marks.against_text_only(plan, systems, procedure)
    for name in made.keys() & {"scores", "metrics"}:
        marks.mark(plan, made[name], contrasts)
    if any("reward" in system.settings for system in done):
        made["rewards"] = tables.rewards(done)
    for name, each in {"comparisons": findings.contrasts, "significance": contrasts}.items():
        made |= {name: tables.comparisons(each)} if any(c.outcomes for c in each) else {}
    return made


def _save(
    folder: Path,
    made: dict[str, Table],
    shown: dict[str, Table],
    sheets: dict[str, Sheet],
    drawn: list[Chart],
    methods: str,
) -> None:
    with replacing(folder / "tables") as temporary:
        for name, table in made.items():
            write_text(temporary / f"{name}.csv", table.csv())
            write_text(temporary / f"{name}.tex", shown[name].latex())
        for name, sheet in sheets.items():
            write_text(temporary / f"{name}.csv", sheet.csv())
            write_text(temporary / f"{name}.tex", sheet.latex())
    with replacing(folder / "figures") as temporary:
        temporary.mkdir()
        for chart in drawn:
            write_text(temporary / f"{chart.name}.svg", chart.svg)
            (temporary / f"{chart.name}.pdf").write_bytes(chart.pdf)
    write_text(folder / "methods.txt", f"{methods}\n")
    write_text(folder / "paper.tex", paper.document(methods, shown, CAPTIONS, sheets.values()))


def _template() -> jinja2.Template:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["base64"] = lambda data: base64.b64encode(
        data.encode() if isinstance(data, str) else data
    ).decode()
    return environment.get_template("template.html")
