"""One invocation of the grid: run what is not done, then summarise everything."""

import shutil
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from grid import unheeded
from grid.analysis.attribution import Findings, attribute
from grid.analysis.contrastive import ContrastiveScores, ContrastiveSet
from grid.analysis.measurements import Measurements, try_metrics
from grid.analysis.procedure import Procedure
from grid.analysis.seed_groups import gather, trial_warnings
from grid.launch.background import repeating
from grid.launch.cluster import Cluster
from grid.launch.features import extract_next
from grid.launch.progress import Progress
from grid.launch.resources import Request
from grid.launch.scheduler import run_trials
from grid.plan import Cell, Plan
from grid.records.keeping import older_results, record
from grid.records.replay import RecordedPlan
from grid.records.superseded import superseded
from grid.report import answers, gaps, tables
from grid.report.formats import Table
from grid.tracking import Mirror
from mmt.audit_keys import AuditConfig
from mmt.backbones import backbone_of
from mmt.config import Config
from mmt.errors import InputError
from mmt.plugins.blame import PlugInError
from mmt.speed.hardware import choose
from mmt.support.console import counted, say, track
from mmt.support.files import write_json, write_text
from mmt.trial.audit import AuditTrial
from mmt.trial.inputs import check_inputs, describe_inputs
from mmt.trial.launches import Running, announcing
from mmt.trial.rehearsal import rehearse_each
from mmt.trial.run import set_aside_outdated

POLL_SECONDS = 2


def warn(plan: Plan, metrics: str | None = None) -> None:
    if isinstance(plan, RecordedPlan):
        lines = ["--metrics needs the space and its data, so it is left out."] * bool(metrics)
    else:
        found = (
            f"{config.system.pair}: {line}"
            for config in _distinct_inputs(plan.cells)
            for line in describe_inputs(config, plan.data)
        )
        lines = list(dict.fromkeys(found))
        lines += unheeded.warnings(plan) + older_results(plan) + _paid_calls(plan)
        if earlier := superseded(plan):
            lines.append(f"Kept, and not counted here: {earlier}.")
    if plan.recalled:
        lines.append(
            f"{counted(len(plan.recalled), 'cell')} lack their features here, so their stored "
            "results stand."
        )
    for line in lines + tables.waiting(plan.cells):
        say(line)


def _distinct_inputs(cells: list[Cell]) -> list[Config]:
    """One config for each way of reading the data."""
    keys = ("pair", "backbone", "fusion", "features", "objects", "mask", "audit", "audit_photos")
    return list({tuple(map(cell.config.flat().get, keys)): cell.config for cell in cells}.values())


def check_cells(plan: Plan) -> None:
    """Refuse inputs that would give wrong results, before anything is trained or set aside."""
    for config in _distinct_inputs([cell for cell in plan.cells if cell.folder]):
        check_inputs(config, plan.data, plan.store)


def _set_aside_outdated(plan: Plan, checked: set[str]) -> bool:
    """Of the cells that are not yet in `checked`. Returns whether any stored work went."""
    cells = [c for c in plan.cells if c.folder and c.folder.id not in checked | plan.recalled]
    went = False
    for cell in track(cells, "Checking stored trials"):
        assert cell.identity is not None
        checked.add(cell.identity.trial)
        went |= set_aside_outdated(cell.config, plan.data, plan.store, cell.identity, choose("cpu"))
    return went


def _paid_calls(plan: Plan) -> list[str]:
    lines = []
    for cell in plan.cells:
        if not isinstance(cell.config, AuditConfig) or cell.status() == "done":
            continue
        audit = AuditTrial(cell.config, plan.data)
        if audit.subject.is_paid and (left := audit.calls_left(plan.store, choose("cpu"))):
            lines.append(f"{cell.system} will make {counted(left, 'call')} to its server.")
    return lines


def list_cells(plan: Plan) -> None:
    procedure = Procedure(plan)
    procedure.advance()
    rows = [[cell.folder and cell.folder.id, cell.status(), cell.name] for cell in plan.cells]
    print(Table(["id", "status", "cell"], rows).text())
    say(f"{len(rows):,} cells, {sum(row[1] == 'done' for row in rows):,} done.")
    if plan.is_adaptive:
        least, most = procedure.trial_bounds()
        say(f"Results decide which cells follow: at least {least:,} trials, at most {most:,}.")


def rehearse(plan: Plan, request: Request, rerun: bool) -> None:
    """On this machine's CPU, since the driver should hold no card."""
    wanted = ("pending", "failed", *("done", "diverged") * rerun)
    configs = [c.config for c in plan.cells if c.config.plug_ins and c.status() in wanted]
    try:
        rehearse_each(configs, plan.data, plan.store.retrievers, choose("cpu", request.precision))
    except PlugInError as error:
        raise InputError(f"{error}\nNothing was started. --no-rehearse skips this check.") from None


def fetch_models(plan: Plan, rerun: bool) -> None:
    """Once and before Ray starts, so that no trial downloads one, or fails to."""
    wanted = (cell for cell in plan.cells if rerun or cell.status() not in ("done", "diverged"))
    for kind in dict.fromkeys(backbone_of(cell.config).kind for cell in wanted):
        kind.fetch()


def check_scoring(plan: Plan) -> None:
    """What the summary will need, before the hours of training."""
    try_metrics(plan)
    if plan.space.contrastive:
        ContrastiveSet(plan, Measurements(plan))


def set_aside(plan: Plan) -> None:
    """Every stored trial that the space has come to. `plan` itself stays at its start."""
    whole = Plan(plan.space, plan.overrides, plan.data, plan.store, recall=False)
    Procedure(whole).advance()
    ids = [cell.identity for cell in whole.cells if cell.identity]
    plan.store.set_aside([i.trial for i in ids], [stage for i in ids for stage in i.stages])


def run_pending(
    plan: Plan,
    mirror: Mirror,
    request: Request,
    address: str | None,
    with_features: Callable[[], None] = lambda: None,
) -> None:
    """Round after round, for as long as results call for more trials.

    `with_features` is called when features have been extracted, before the cells that follow.
    """
    procedure, tried = Procedure(plan), set[str]()
    checked: set[str] = set()
    with announcing(plan.store) as announce, Cluster(request, address) as cluster:
        while True:
            procedure.advance()
            if _extract_features(plan, cluster):
                with_features()
                procedure = Procedure(plan)
                continue
            if _set_aside_outdated(plan, checked):
                plan.read_data_again()  # since outdated results may have chosen some cells
                procedure = Procedure(plan)
                continue
            wanted = (cell for cell in plan.cells if cell.folder and cell.folder.id not in tried)
            cells = [cell for cell in wanted if cell.status() in ("pending", "failed")]
            if cells or not tried:
                say(f"{plan.space.name}: {len(plan.cells):,} cells, {len(cells):,} to run.")
            if not cells:
                return
            with _space_locked(plan):
                record(plan)
            if not tried:
                mirror.sync()
                say(mirror.directions())
            _run_round(plan, cells, mirror, cluster, announce)
            tried.update(cell.folder.id for cell in cells if cell.folder)


def _extract_features(plan: Plan, cluster: Cluster) -> bool:
    """Before any trial, since even a control's id follows the shape of the real features."""
    before = len(plan.extracted)
    while plan.cells and plan.to_extract:  # making the cells finds what they lack
        extract_next(plan, cluster)
    return len(plan.extracted) > before


def _space_locked(plan: Plan) -> AbstractContextManager[None]:
    return plan.store.locked(plan.store.space(plan.space.name))


def _run_round(
    plan: Plan,
    cells: list[Cell],
    mirror: Mirror,
    cluster: Cluster,
    announce: Callable[[Running], None],
) -> None:
    ids = [cell.identity for cell in plan.cells if cell.identity]
    running = Running(plan.space.name, [i.trial for i in ids], [s for i in ids for s in i.stages])
    for folder in (cell.folder for cell in cells if cell.folder):
        folder.remove("failure")
        folder.remove("progress")
    announce(running)
    progress = Progress(cells, lambda left: announce(replace(running, seconds_left=left)))
    with repeating(progress.show, POLL_SECONDS), repeating(mirror.sync, POLL_SECONDS):
        run_trials(plan, cells, cluster)
    progress.show()


def summarize(plan: Plan, mirror: Mirror) -> None:
    findings, summary, write_without_text = write_results(plan)
    print(summary, flush=True)  # first, since filling a new MLflow store takes longer than this
    with _space_locked(plan):
        mirror.sync()
        folder = plan.store.space(plan.space.name)
        mirror.attach_report(folder, answers.in_brief(findings), write_without_text)
    print(mirror.directions(), flush=True)
    for line in tables.failures(plan.cells) + tables.waiting(plan.cells) + gaps.damage(plan):
        say(line)


class Written(NamedTuple):
    findings: Findings
    summary: str  # for the terminal
    write_without_text: Callable[[Path], None]  # the same report into a folder, for a server


def write_results(plan: Plan) -> Written:
    """Write the space's folder."""
    from grid.report.html import write_report

    folder, measurements = plan.store.space(plan.space.name), Measurements(plan)
    procedure = Procedure(plan, measurements)
    procedure.advance()
    by_key = gather(plan, measurements)
    systems = list(by_key.values())
    finished = [cell for system in systems for cell in system.done]
    measurements.score_all(finished)
    contrastive = _contrastive_scores(plan, measurements, finished)
    findings = attribute(plan, by_key, procedure)
    more = tables.further(plan, systems, procedure, contrastive)
    warnings = trial_warnings(systems) + (contrastive.warnings if contrastive else [])
    with _space_locked(plan):
        record(plan)
        if contrastive:
            contrastive.write(folder)
        write_text(folder / "results.csv", tables.trials(plan, measurements, contrastive).csv())
        verdicts = [each.to_json(plan) for each in findings.attributions]
        write_json(folder / "verdicts.json", verdicts)
        report = write_report(plan, systems, findings, more, procedure, warnings)
    paragraphs = [
        plan.space.description.strip(),
        tables.scores(plan, systems).text() if systems else "",
        more["contrastive"].text() if "contrastive" in more else "",
        "\n".join(tables.verdicts(findings)),
        "\n".join(f"Warning: {line}" for line in warnings),
        "\n".join(tables.regularization_answers(plan, findings)),
        f"Report: {report}\nTrials: {folder / 'results.csv'}",
    ]

    def write_without_text(public: Path) -> None:
        write_report(plan, systems, findings, more, procedure, warnings, public)
        for name in ("results.csv", "verdicts.json"):
            shutil.copy(folder / name, public)

    return Written(findings, "\n\n".join(filter(None, paragraphs)), write_without_text)


def _contrastive_scores(
    plan: Plan, measurements: Measurements, finished: list[Cell]
) -> ContrastiveScores | None:
    if not plan.space.contrastive:
        return None
    if isinstance(plan, RecordedPlan):
        return ContrastiveScores.read(plan.launch.folder)
    return ContrastiveSet(plan, measurements).scores(finished)
