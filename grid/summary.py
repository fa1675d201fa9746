"""The end of a command: the report, its summary on the terminal, and MLflow's view of it."""

from collections.abc import Iterator

from grid.analysis.findings import Findings
from grid.analysis.looks import remember_looks
from grid.analysis.results import Results
from grid.records import finished_in_report
from grid.report import answers, gaps
from grid.report.methods import held_out
from grid.report.page import Report
from grid.report.saving import save_report
from grid.tracking import Mirror
from mmt.store.compare import Outcome, write_reported
from mmt.store.records import Result, Status
from mmt.store.sentence_counts import RECORDED
from mmt.support.console import say


def summarize(results: Results, mirror: Mirror) -> None:
    experiment, report = results.experiment, write_report(results)
    print(summary(report), flush=True)  # first, since filling a new MLflow store takes longer
    with experiment.store.locked(experiment.folder):
        mirror.sync(results)
        mirror.attach_report(experiment.folder, report.files)
    print(mirror.directions(), flush=True)
    cells = results.cells
    for line in gaps.failures(cells) + gaps.waiting(cells) + gaps.damage(cells):
        say(line)


def write_report(results: Results) -> Report:
    """Write the space's folder, and remember the verdicts that it shows."""
    experiment, report = results.experiment, Report(results)
    for finding in report.findings.verdicts:
        if finding.candidate and not finding.verdict.gaps:
            remember_looks(experiment.store, finding.candidate)
    with experiment.store.locked(experiment.folder):
        finished = {cell.id for cell in results.cells if cell.status() == Status.DONE}
        # The last report may be all that is left of trials that were pruned since.
        has_more = not finished_in_report(experiment.folder) <= finished
        save_report(experiment.folder, report.files(), keeps_last=has_more)
        write_reported(experiment.folder, _outcomes(report.findings))
    return report


def _outcomes(findings: Findings) -> Iterator[tuple[list[Result], list[Result], Outcome]]:
    """Yield each pair of systems that was compared, either way round, for `mmt show --against`."""
    for one_way in findings.every:
        headline = one_way.headline("bleu")
        if not (one_way.b and headline):
            continue
        splits = headline[0]
        for matchup in (one_way, one_way.reversed()):
            rows = {name: matchup.outcomes.get((name, splits)) for name in RECORDED}
            outcome = Outcome(splits, {name: row for name, row in rows.items() if row})
            yield matchup.a.results, matchup.rivals[0].results, outcome


def summary(report: Report) -> str:
    experiment = report.experiment
    paragraphs = [
        experiment.space.description.strip(),
        *(
            report.tables[name].with_names(experiment.space.display).text()
            for name in ("scores", "contrastive")
            if name in report.tables
        ),
        held_out(experiment),
        "\n".join(f"Warning: {line}" for line in report.warnings),
        "\n".join(answers.verdict_lines(experiment, report.findings)),
        f"Report: {experiment.folder / 'report.html'}\nTrials: {experiment.folder / 'results.csv'}",
    ]
    return "\n\n".join(filter(None, paragraphs))
