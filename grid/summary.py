"""The end of a command: it writes the report, prints a summary, and brings MLflow up to date.

`grid/cli.py` calls `summarize` after the trials have run, and for `--report-only`. A *verdict* says
whether a model gains from its image. A *space* is the experiment, and has a folder of its own among
the results. The *mirror* is the copy of the results in MLflow.
"""

from collections.abc import Iterator

from grid.analysis.findings import Findings
from grid.analysis.looks import remember_looks
from grid.analysis.results import Results
from grid.records import finished_in_report
from grid.report import answers, gaps
from grid.report.page import Report
from grid.report.saving import save_report
from grid.tracking import Mirror
from mmt.store.compare import Outcome, write_reported
from mmt.store.records import Result, Status
from mmt.store.sentence_counts import RECORDED
from mmt.support.console import say


def summarize(results: Results, mirror: Mirror) -> None:
    """Write the report, print its verdicts, copy it into MLflow, and name the trials it lacks."""
    experiment = results.experiment
    report = write_report(results)
    # The summary comes first, since filling a new MLflow store takes a while.
    print(summary(report), flush=True)
    with experiment.store.locked(experiment.folder):
        mirror.sync(results)
        mirror.attach_report(experiment.folder, report.files)
    print(mirror.directions(), flush=True)

    cells = results.cells
    for line in gaps.failures(cells) + gaps.waiting(cells) + gaps.damage(cells):
        say(line)


def write_report(results: Results) -> Report:
    """Write the report into the space's folder, and remember the verdicts that it shows.

    A later verdict on more seeds must allow for each one that the user has seen.
    """
    experiment = results.experiment
    report = Report(results)
    for finding in report.findings.verdicts:
        if finding.candidate and not finding.verdict.gaps:
            remember_looks(experiment.store, finding.candidate)

    with experiment.store.locked(experiment.folder):
        finished = {cell.id for cell in results.cells if cell.status() == Status.DONE}
        # The last report may be all that is left of trials that were pruned since.
        only_in_last_report = finished_in_report(experiment.folder) - finished
        save_report(experiment.folder, report.files(), keeps_last=bool(only_in_last_report))
        write_reported(experiment.folder, _outcomes(report.findings))
    return report


def _outcomes(findings: Findings) -> Iterator[tuple[list[Result], list[Result], Outcome]]:
    """Yield each compared pair of systems as the seeds' results of both, and their comparisons.

    They are stored so that `mmt show --against` gives the same intervals as the report. The user
    may name the two systems in either order, so each pair is yielded both ways round. A pair with
    no single second system, or no comparison in BLEU, is left out.
    """
    for one_way in findings.every:
        headline = one_way.headline("bleu")
        if not (one_way.b and headline):
            continue
        splits = headline[0]
        for matchup in (one_way, one_way.reversed()):
            comparisons = {}
            for metric in RECORDED:
                comparison = matchup.outcomes.get((metric, splits))
                if comparison:
                    comparisons[metric] = comparison
            yield matchup.a.results, matchup.rivals[0].results, Outcome(splits, comparisons)


def summary(report: Report) -> str:
    """Return what the terminal shows: the scores, any warnings, the verdicts, and the files."""
    experiment = report.experiment
    paragraphs = [experiment.space.description.strip()]
    paragraphs += [table.text() for table in report.terminal_tables()]
    paragraphs += [
        report.methods.subject.held_out,
        "\n".join(f"Warning: {line}" for line in report.warnings),
        "\n".join(answers.verdict_lines(experiment, report.findings)),
        f"Report: {experiment.folder / 'report.html'}\nTrials: {experiment.folder / 'results.csv'}",
    ]
    return "\n\n".join(paragraph for paragraph in paragraphs if paragraph)
