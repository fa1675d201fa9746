"""A space's report: `report.html`, which holds every other file of it, and those files."""

import base64
import json
import mimetypes
import re
from collections import defaultdict
from functools import cached_property
from pathlib import Path

import jinja2
from markupsafe import Markup

from grid.analysis.commands import launch_command
from grid.analysis.contrastive import ContrastiveScores
from grid.analysis.experiment import trial_warnings
from grid.analysis.findings import find
from grid.analysis.results import Results
from grid.design import Cell
from grid.report import answers, changes, charts, gaps, methods, paper, tables
from grid.report.audience import OWNER, Audience
from grid.report.drawing import Chart
from grid.report.papers import Exhibits, exhibits
from mmt.store.records import Status
from mmt.support.console import counted
from mmt.support.table import Number, Table, shown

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
MAIN_TABLES = ("scores", "verdicts")


class Report:
    def __init__(self, results: Results) -> None:
        """Its launch must be recorded first, since the space's folder has what needed the data."""
        self.results, self.experiment = results, results.experiment
        experiment, finished = (
            self.experiment,
            [f.id for group in results.systems for f in group.folders],
        )
        experiment.counts.score_ahead(finished, experiment.measures.values())
        self.findings = find(results)
        named = experiment.space.contrastive
        self.contrastive = ContrastiveScores.read(experiment.folder) if named else None
        self.warnings = trial_warnings(results.systems)
        if self.contrastive:
            self.warnings += self.contrastive.warnings

    @cached_property
    def tables(self) -> dict[str, Table]:
        """Those that have rows, with our own names for the systems."""
        results, scores = self.results, tables.Scores(self.results, self.findings)
        made = {
            "scores": scores.main(),
            "verdicts": tables.verdicts(self.experiment, self.findings),
            "rewards": tables.rewards(results),
            "contrastive": tables.contrastive(results, self.contrastive),
            "metrics": scores.every_metric(),
            "tuning": tables.tuning(results),
            "comparisons": tables.comparisons(self.experiment, self.findings),
        }
        return {name: table for name, table in made.items() if table.rows}

    @cached_property
    def _tables_to_read(self) -> dict[str, Table]:
        display = self.experiment.space.display
        found = {name: table.with_names(display) for name, table in self.tables.items()}
        if "comparisons" in found:
            found["comparisons"] = tables.comparisons_to_read(self.experiment, self.findings)
        return found

    @cached_property
    def _papers(self) -> Exhibits:
        return exhibits(self.results)

    @cached_property
    def _charts(self) -> tuple[Chart | None, Chart | None, list[Chart]]:
        """Of the verdicts, of the named comparisons, and the rest."""
        return (
            charts.verdict_chart(self.experiment, self.findings),
            charts.named_chart(self.experiment, self.findings),
            charts.line_charts(self.results),
        )

    def files(self, audience: Audience = OWNER) -> dict[str, bytes]:
        """Return each file's content, by its path in the folder. The page holds all the others."""
        papers = {
            name: table
            for name, table in self._papers.tables.items()
            if audience.gets_text or name not in self._papers.with_text
        }
        paragraph = audience.text(methods.methods(self.results))
        files = self._downloads(papers, paragraph, audience)
        return files | {"report.html": self._page(files, papers, paragraph, audience).encode()}

    def _downloads(
        self, papers: dict[str, Table], paragraph: str, audience: Audience
    ) -> dict[str, bytes]:
        to_read = self._tables_to_read | papers
        verdicts = audience.record([finding.to_json() for finding in self.findings.verdicts])
        main = [table for name, table in to_read.items() if name in MAIN_TABLES]
        appendix = [table for name, table in to_read.items() if name not in MAIN_TABLES]
        texts = {
            "results.csv": tables.trials(self.results, self.contrastive).csv(),
            "verdicts.json": json.dumps(verdicts, indent=1, ensure_ascii=False) + "\n",
            "methods.txt": f"{paragraph}\n",
            "paper.tex": paper.document(paragraph, main, appendix),
        }
        for name, table in (self.tables | papers).items():
            texts |= {
                f"tables/{name}.csv": table.csv(),
                f"tables/{name}.tex": to_read[name].latex(),
            }
        files = {name: audience.text(text).encode() for name, text in texts.items()}
        first, named, others = self._charts
        for chart in filter(None, [first, named, *self._papers.charts, *others]):
            files |= {
                f"figures/{chart.name}.svg": chart.svg.encode(),
                f"figures/{chart.name}.pdf": chart.pdf,
            }
        return files

    def _page(
        self, files: dict[str, bytes], papers: dict[str, Table], paragraph: str, audience: Audience
    ) -> str:
        experiment, findings, states = self.experiment, self.findings, gaps.states(self.results)
        verdict_chart, named_chart, line_charts = self._charts
        panels = iter(verdict_chart.panels if verdict_chart else [])
        changed = changes.changes_of(self.results, findings)
        said = {warning for finding in findings.verdicts for warning in finding.warnings}
        return _template(audience).render(
            space=experiment.space,
            display=experiment.space.display,
            primary=experiment.primary,
            measures=experiment.measures,
            systems=self.results.systems,
            trials=(len(states.get(Status.DONE, [])), len(self.results.cells)),
            missing=_missing(states, audience),
            command=launch_command(experiment),
            can_resume=bool(states.keys() & gaps.RESUMABLE),
            damage=gaps.damage(self.results.cells),
            warnings=[warning for warning in self.warnings if warning not in said],
            held_out=methods.held_out(experiment),
            findings=findings,
            overall=answers.overall([finding.verdict.gain for finding in findings.verdicts]),
            verdicts=[
                (finding, answers.answer(finding), next(panels) if finding.verdict.rows else None)
                for finding in findings.verdicts
            ],
            verdict_chart=verdict_chart,
            named_chart=named_chart,
            charts=line_charts,
            tables=self._tables_to_read,
            papers=self._papers,
            paper_tables=papers,
            changes=changed,
            changed_sentences=changes.page_data(experiment, changed)
            if audience.gets_text
            else None,
            methods=paragraph,
            origin=methods.origin(self.results),
            files=files,
        )


def _missing(states: dict[Status, list[Cell]], audience: Audience) -> list[tuple[str, list[str]]]:
    """Return a sentence for each cause of a missing trial, with the systems that it concerns."""
    if audience.gets_text:
        return gaps.by_cause(states)
    others = dict(states)
    failed = defaultdict(list)
    for cell in others.pop(Status.FAILED, []):
        failure = cell.folder.read_if_whole("failure") if cell.folder else {}
        failed[audience.failure(failure).get("cause", "")].append(cell.name)
    return gaps.by_cause(others) + [
        (f"{counted(len(names), 'trial')} failed: {cause}", names)
        for cause, names in failed.items()
    ]


def _template(audience: Audience) -> jinja2.Template:
    def for_audience(value: object) -> object:
        is_plain_text = isinstance(value, str) and not isinstance(value, Markup)
        return audience.text(str(value)) if is_plain_text else value

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=for_audience,
    )
    environment.filters |= {
        "data_address": _data_address,
        "with_code": lambda text: _with_code(audience.text(text)),
        "shown": shown,
        "readable": audience.warnings,
    }
    environment.tests["figure"] = lambda cell: isinstance(cell, Number)
    environment.globals |= {
        "METRICS": METRICS,
        "RIVALS": answers.RIVALS,
        "QUESTION": answers.QUESTION,
    }
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    return environment.get_template("template.html")


def _data_address(content: str | bytes, name: str) -> Markup:
    kind = mimetypes.guess_type(name)[0] if name.endswith((".svg", ".pdf")) else "text/plain"
    encoded = base64.b64encode(content.encode() if isinstance(content, str) else content)
    return Markup(f"data:{kind};base64,{encoded.decode()}")


def _with_code(text: str) -> Markup:
    """Show what stands between backticks as code."""
    parts = re.split("`([^`]+)`", text)
    return Markup().join(
        Markup("<code>{}</code>").format(p) if n % 2 else p for n, p in enumerate(parts)
    )
