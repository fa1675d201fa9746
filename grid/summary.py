"""The end of a command: the report, its summary on the terminal, and MLflow's view of it."""

from grid.analysis.looks import remember_looks
from grid.analysis.results import Results
from grid.report import answers, gaps
from grid.report.methods import held_out
from grid.report.page import Report
from grid.tracking import Mirror
from mmt.support.console import say


def summarize(results: Results, mirror: Mirror) -> None:
    experiment, report = results.experiment, write_report(results)
    print(summary(report), flush=True)  # first, since filling a new MLflow store takes longer
    with experiment.store.locked(experiment.folder):
        mirror.sync(results)
        mirror.attach_report(
            experiment.folder, lambda folder: report.write(folder, with_text=False)
        )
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
        report.write(experiment.folder)
    return report


def summary(report: Report) -> str:
    experiment = report.experiment
    paragraphs = [
        experiment.space.description.strip(),
        *(
            report.tables[name].text()
            for name in ("scores", "contrastive")
            if name in report.tables
        ),
        held_out(experiment),
        "\n".join(f"Warning: {line}" for line in report.warnings),
        "\n".join(answers.verdict_lines(experiment, report.findings)),
        f"Report: {experiment.folder / 'report.html'}\nTrials: {experiment.folder / 'results.csv'}",
    ]
    return "\n\n".join(filter(None, paragraphs))
