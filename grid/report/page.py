"""An experiment's report: its tables, charts and methods, and `report.html`, which holds them all.

`Report` gathers what the other modules of this package make, and `template.html` lays it out.
`grid/summary.py` saves `Report.files()` at the end of a command, and MLflow gets a copy.

A *space* is the YAML file that lists the experiment's systems, and a *trial* is one run of one
system. A *verdict* says whether a system gains from its image, and a `Finding` is a verdict with
its evidence. An *exhibit* is a published paper's table or figure, filled with our results. An
`Audience` says whether the reader may see this machine's paths and the corpus's sentences.
"""

import json
from functools import cached_property
from typing import NamedTuple

from grid.analysis.findings import Finding, find
from grid.analysis.results import Results
from grid.report import answers, changes, charts, gaps, interval_charts, paper, tables
from grid.report.audience import OWNER, Audience
from grid.report.definitions import Definitions
from grid.report.drawing import Chart
from grid.report.latex_table import PAGE_WIDTH, latex_table, narrowest_line
from grid.report.methods import Methods
from grid.report.papers import Exhibits, exhibits
from grid.report.scores import Scores
from grid.report.templating import page_template
from mmt.store.records import Status
from mmt.support.table import Table

MAIN_TABLES = ("scores", "verdicts")  # in the body of `paper.tex`. The others are in its appendix
QUESTION = "Does seeing the image make the translations better?"


class ShownVerdict(NamedTuple):
    """A verdict with all that the page shows of it."""

    finding: Finding
    answer: answers.Answer
    panel: str | None  # the SVG of its intervals, if it has any


class Report:
    """All the files of one space's report. Each part is worked out once, when first asked for."""

    def __init__(self, results: Results) -> None:
        """Compute any missing scores and draw the verdicts.

        The caller must first have recorded this launch of the grid in the space's folder. The
        report reads no corpus, and takes its sentences and photos from that record.
        """
        self.results = results
        self.experiment = results.experiment
        finished: list[str] = []
        for group in results.systems:
            finished += [folder.id for folder in group.folders]
        self.experiment.counts.score_ahead(finished, self.experiment.measures.values())
        self.findings = find(results)
        self.warnings = results.warnings

    @cached_property
    def methods(self) -> Methods:
        """The paragraph and the appendix that tell a paper's reader how the experiment was run."""
        return Methods(self.results, self.findings)

    @cached_property
    def tables(self) -> dict[str, Table]:
        """The tables that have rows, by their file's name, with our own names for the systems."""
        scores = Scores(self.results, self.findings)
        every_table = {
            "scores": scores.for_paper(),
            "verdicts": tables.verdicts(self.experiment, self.findings),
            "all-scores": scores.on_each_set(),
            "rewards": tables.rewards(self.results),
            "contrastive": tables.contrastive(self.results),
            "metrics": scores.every_metric(),
            "tuning": tables.tuning(self.results),
            "comparisons": tables.comparisons(self.experiment, self.findings),
        }
        return {name: table for name, table in every_table.items() if table.rows}

    @cached_property
    def _tables_to_read(self) -> dict[str, Table]:
        """The same tables for a person, with the names that the user chose. CSV keeps ours."""
        display = self.experiment.space.display
        to_read = {name: table.with_names(display) for name, table in self.tables.items()}
        if "comparisons" in to_read:
            to_read["comparisons"] = tables.comparisons_to_read(self.experiment, self.findings)
        return to_read

    def terminal_tables(self) -> list[Table]:
        """Return the tables that end a command: the scores, and any contrastive accuracy."""
        scores = "scores" if self.experiment.space.columns else "all-scores"
        to_read = self._tables_to_read
        return [to_read[name] for name in (scores, "contrastive") if name in to_read]

    @cached_property
    def _exhibits(self) -> Exhibits:
        """The papers' own tables and figures, filled with our results."""
        return exhibits(self.results)

    @cached_property
    def _verdict_chart(self) -> Chart | None:
        """The chart of each verdict's intervals, or None if nothing has been compared."""
        return interval_charts.verdict_chart(self.experiment, self.findings)

    @cached_property
    def _named_chart(self) -> Chart | None:
        """The chart of the further comparisons that the space asks for by name, if any."""
        return interval_charts.named_chart(self.experiment, self.findings)

    @cached_property
    def _line_charts(self) -> list[Chart]:
        """The curves of training, and the scores against each setting that was varied."""
        return charts.line_charts(self.results)

    def files(self, audience: Audience = OWNER) -> dict[str, bytes]:
        """Return the content of each of the report's files, by its path in the space's folder.

        `report.html` is made last, since it embeds the other files as downloads and so can be sent
        alone.
        """
        files = {}
        for name, text in self._text_files(audience).items():
            files[name] = audience.text(text).encode()
        every_chart = [self._verdict_chart, self._named_chart, *self._exhibits.charts]
        for chart in filter(None, every_chart + self._line_charts):
            files[f"figures/{chart.name}.svg"] = chart.svg.encode()
            files[f"figures/{chart.name}.pdf"] = chart.pdf
        return files | {"report.html": self._page(files, audience).encode()}

    def _exhibit_tables(self, audience: Audience) -> dict[str, Table]:
        """Return the papers' tables, without those that quote sentences if these are withheld."""
        withheld = set() if audience.gets_text else self._exhibits.with_text
        return {
            name: table for name, table in self._exhibits.tables.items() if name not in withheld
        }

    def _text_files(self, audience: Audience) -> dict[str, str]:
        """Return the text of every file but the page and the figures.

        CSV files keep our own names for the systems, so that scripts can rely on them. LaTeX files
        get the names that the user chose.
        """
        exhibit_tables = self._exhibit_tables(audience)
        for_csv = self.methods.tables | self.tables | exhibit_tables
        for_latex = {}
        for name, table in (self.methods.tables | exhibit_tables | self._tables_to_read).items():
            # Paths are cut now, since LaTeX breaks a long one into pieces that hide it.
            for_latex[name] = audience.table(table)

        verdicts = audience.record([finding.to_json() for finding in self.findings.verdicts])
        texts = {
            "results.csv": tables.trials(self.results, self.findings).csv(),
            "verdicts.json": json.dumps(verdicts, indent=1, ensure_ascii=False) + "\n",
            "methods.txt": self.methods.text,
            "paper.tex": paper.document(
                audience.text(self.methods.paragraph),
                [table for name, table in for_latex.items() if name in MAIN_TABLES],
                [table for name, table in for_latex.items() if name not in MAIN_TABLES],
                audience.text(self.methods.command),
            ),
        }
        for name, table in for_latex.items():
            line_width = narrowest_line(table) if name in MAIN_TABLES else PAGE_WIDTH
            texts[f"tables/{name}.tex"] = latex_table(table, line_width)
            texts[f"tables/{name}.csv"] = for_csv[name].csv()
        return texts

    def _shown_verdicts(self) -> list[ShownVerdict]:
        """Pair each verdict with its words and with its panel of the verdicts' chart.

        The chart has no panel for a verdict without comparisons, so such a verdict gets None.
        """
        panels = iter(self._verdict_chart.panels if self._verdict_chart else [])
        shown = []
        for finding in self.findings.verdicts:
            panel = next(panels) if finding.verdict.rows else None
            shown.append(ShownVerdict(finding, answers.answer(finding), panel))
        return shown

    def _page(self, files: dict[str, bytes], audience: Audience) -> str:
        """Return `report.html`, with `files` inside it as downloads."""
        states = gaps.states(self.results)
        verdicts = self._shown_verdicts()
        changed = changes.changes_of(self.results, self.findings)
        sentences = changes.page_data(self.experiment, changed) if audience.gets_text else None
        of_verdicts: dict[str, None] = {}  # the warnings that stand beside a verdict
        for finding in self.findings.verdicts:
            of_verdicts |= dict.fromkeys(finding.warnings)
        other_warnings = [warning for warning in self.warnings if warning not in of_verdicts]

        return page_template(audience).render(
            space=self.experiment.space,
            display=self.experiment.space.display,
            is_of_files=self.experiment.is_of_files,
            word_for_run=tables.word_for_run(self.experiment),
            question=QUESTION,
            headline=answers.headline([verdict.finding for verdict in verdicts]),
            verdicts=verdicts,
            continuations=answers.continuations(self.findings),
            findings=self.findings,
            definitions=Definitions(self.results, self.findings),
            methods=self.methods,
            systems=self.results.systems,
            trials_done=len(states.get(Status.DONE, [])),
            trials_planned=len(self.results.cells),
            missing=gaps.missing(states, audience),
            can_resume=bool(states.keys() & gaps.RESUMABLE),
            damage=gaps.damage(self.results.cells),
            warnings=other_warnings,
            warning_count=len(of_verdicts) + len(other_warnings),
            tables=self._tables_to_read,
            exhibits=self._exhibits,
            exhibit_tables=self._exhibit_tables(audience),
            verdict_chart=self._verdict_chart,
            named_chart=self._named_chart,
            line_charts=self._line_charts,
            changes=changed,
            changed_sentences=sentences,
            withholds_text=not audience.gets_text,
            files=files,
        )
