"""One invocation of the grid: check what it can beforehand, then run what is not done."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from grid.analysis.looks import remember_looks
from grid.analysis.measures import check_primary
from grid.analysis.results import Results
from grid.design import Cell
from grid.launch.cluster import Cluster
from grid.launch.features import extract_next
from grid.launch.progress import Progress, repeating
from grid.launch.resources import Request
from grid.launch.scheduler import run_trials
from grid.launch.scoring_ahead import ScoringAhead
from grid.migrations import former_trials
from grid.plan.plan import Plan
from grid.plan.warnings import distinct_inputs, plan_warnings
from grid.records import record
from grid.report import gaps
from grid.report.changes import keep_photos
from grid.tracking import Mirror
from mmt.errors import Damaged, InputError
from mmt.plugins.blame import PlugInError
from mmt.scoring.sentence_metrics import sentence_counts
from mmt.speed.hardware import choose
from mmt.store.launches import Running, announcing
from mmt.store.records import Status
from mmt.store.sentence_counts import RECORDED
from mmt.support.command_line import IfChanged
from mmt.support.console import say, track
from mmt.support.table import Table
from mmt.trial.base import Trial
from mmt.trial.contrastive_set import ContrastiveSet
from mmt.trial.reuse import check_stored, start_afresh
from mmt.trial.run import check_plugins

POLL_SECONDS = 2


def warn(plan: Plan) -> None:
    lines = plan_warnings(plan)
    if former := former_trials(plan):
        lines.append(f"Kept, and not counted here: {former}.")
    for line in lines + gaps.waiting(plan.cells):
        say(line)


def list_cells(results: Results) -> None:
    rows = [{"id": cell.id, "status": cell.status(), "cell": cell.name} for cell in results.cells]
    print(Table.of(rows).text())
    experiment = results.experiment
    if fixed := experiment.space.fixed:
        given = {key: experiment.overrides.get(key, values) for key, values in fixed.items()}
        say("The space fixes " + " ".join(f"{key}={','.join(given[key])}" for key in given))
    say(f"{len(rows):,} cells, {sum(row['status'] == Status.DONE for row in rows):,} done.")
    if results.experiment.design.looks:
        least, most = results.trial_bounds()
        say(f"Results decide which cells follow: at least {least:,} trials, at most {most:,}.")


def check_scoring(plan: Plan) -> None:
    """Try what the summary will need, before the hours of training."""
    check_primary(plan.experiment)
    for pair, splits in plan.experiment.texts.items():
        text = next(split for split in splits.values() if split.target).first(2)
        for measure in plan.measures.values():
            if measure.code is None or measure.name in RECORDED:
                continue
            try:
                sentence_counts(
                    measure.code, pair, text.source, list(text.references), text.references
                )
            except InputError as error:
                raise InputError(f"{error}\nNothing was started.") from None
    if contrastive := _contrastive_set(plan):
        for cell in plan.cells:
            contrastive.sentences(cell.settings["pair"])
            plan.trials[cell].check_contrastive_set(contrastive)


def _contrastive_set(plan: Plan) -> ContrastiveSet | None:
    named = plan.space.contrastive
    return ContrastiveSet(named.data, named.images, named.weights) if named else None


def get_ready(plan: Plan, request: Request, rehearse: bool, rerun: bool) -> None:
    """Fetch models once, so that no trial fails to, and refuse what would give wrong results."""
    to_run = [plan.trials[cell] for cell in plan.cells if rerun or not cell.status().has_ended]
    for trial in {trial.config.flat().get("backbone"): trial for trial in to_run}.values():
        trial.fetch()
    for trial in distinct_inputs(plan, [cell for cell in plan.cells if cell.folder]):
        trial.check_inputs(plan.store)
    if rehearse:
        try:  # on this machine's CPU, since the driver should hold no card
            runnable = (trial for trial in to_run if trial.identity)
            check_plugins(runnable, plan.store, choose("cpu", request.precision))
        except PlugInError as error:
            raise InputError(
                f"{error}\nNothing was started. --no-rehearse skips this check."
            ) from None
    if rerun:
        start_afresh(_trials_of(plan, plan.results().cells), plan.store, choose("cpu"))
        plan.start_again()


def run_pending(
    plan: Plan,
    mirror: Mirror,
    request: Request,
    address: str | None,
    with_features: Callable[[], None] = lambda: None,
    if_changed: IfChanged = "stop",
) -> None:
    """Round after round, for as long as results call for more trials.

    `with_features` is called when features have been extracted, before the cells that follow.
    """
    tried: set[str | None] = set()
    checked: set[str | None] = set()
    with announcing(plan.store) as announce, Cluster(request, address) as cluster:
        while True:
            results = plan.results()
            if _extract_features(plan, cluster):
                with_features()
                continue
            if _check_new_cells(plan, checked, if_changed):
                plan.start_again()  # since outdated results may have chosen some cells
                continue
            if plan.experiment.primary.own_set and _score_contrastive_set(plan, results):
                continue  # The new scores may call for more seeds.
            cells = [
                cell for cell in results.cells if cell.id not in tried and cell.status().can_run
            ]
            if cells or not tried:
                say(f"{plan.space.name}: {len(results.cells):,} cells, {len(cells):,} to run.")
            if not cells:
                return
            with plan.store.locked(results.experiment.folder):
                record(results)
            for candidate in results.candidates if plan.design.looks else []:
                if candidate.has_ended:
                    remember_looks(plan.store, candidate)
            if not tried:
                cluster.start(meanwhile=partial(mirror.open, results))
                mirror.sync(results)
                mirror.mark_running()
                say(mirror.directions())
            _run_round(plan, results, cells, mirror, cluster, announce)
            tried.update(cell.id for cell in cells)


def _extract_features(plan: Plan, cluster: Cluster) -> bool:
    """Before any trial, since even a control's id follows the shape of the real features."""
    before = len(plan.extracted)
    while plan.cells and plan.to_extract:  # making the cells finds what they lack
        extract_next(plan, cluster)
    return len(plan.extracted) > before


def _check_new_cells(plan: Plan, checked: set[str | None], if_changed: IfChanged) -> bool:
    """Check the stored work of the cells that are not yet in `checked`. Return whether any went."""
    new = [cell for cell in plan.cells if cell.id not in checked and cell.id not in plan.recalled]
    checked.update(cell.id for cell in new)
    return check_stored(_trials_of(plan, new), plan.store, choose("cpu"), if_changed)


def _trials_of(plan: Plan, cells: Sequence[Cell]) -> list[Trial[Any]]:
    """List the cells' trials, each once, and what their audits ask on the contrastive set."""
    trials = list({cell.id: plan.trials[cell] for cell in cells if cell.id}.values())
    if contrastive := _contrastive_set(plan):
        trials += filter(None, [trial.audit_on(contrastive) for trial in trials])
    return trials


def _run_round(
    plan: Plan,
    results: Results,
    cells: list[Cell],
    mirror: Mirror,
    cluster: Cluster,
    announce: Callable[[Running], None],
) -> None:
    trials = [cell.id for cell in results.cells if cell.id]
    running = Running(plan.space.name, trials, [s for cell in results.cells for s in cell.stages])
    for folder in (cell.folder for cell in cells if cell.folder):
        folder.remove("failure")
        folder.remove("progress")
    announce(running)
    progress = Progress(plan, cells, lambda left: announce(replace(running, seconds_left=left)))
    scoring = ScoringAhead(results.experiment, results.cells)
    with (
        repeating(scoring.score_finished, POLL_SECONDS),
        repeating(progress.show, POLL_SECONDS),
        repeating(partial(mirror.sync, results), POLL_SECONDS),
    ):
        run_trials(plan, cells, cluster)
    progress.show()


def record_with_data(plan: Plan) -> Results:
    """Record the launch, with what its report can have only from the data: the hits on a
    contrastive set, and small copies of the photos."""
    _score_contrastive_set(plan, plan.results())
    results = plan.results()
    with plan.store.locked(results.experiment.folder):
        record(results)
        keep_photos(results, lambda pair, split: plan.folders[pair].thumbnails(pair, split))
    return results


def _score_contrastive_set(plan: Plan, results: Results) -> bool:
    """Score the finished trials on the space's contrastive set. Return whether any was new."""
    scores = results.experiment.contrastive
    contrastive = _contrastive_set(plan)
    if scores is None or contrastive is None:
        return False
    cells = scores.still_to_score(results.systems)
    earlier_hits = dict(scores.hits)
    for cell in track(cells, "Scoring the contrastive set"):
        assert cell.folder is not None
        sources = contrastive.sentences(cell.settings["pair"]).source
        trial = plan.trials[cell]
        try:
            hits, warnings = trial.contrastive_hits(contrastive, plan.store, cell.folder)
        except Damaged as error:
            scores.leave_out(cell, str(error))
        except FileNotFoundError:
            if cell.folder.model.exists():
                raise
            # Its model was pruned or not exported, so the hits that it once had stand.
            if cell.folder.id in earlier_hits:
                scores.add(cell, sources, np.array(earlier_hits[cell.folder.id]), [])
            else:
                scores.leave_out(cell, "its model has been removed.")
        else:
            scores.add(cell, sources, hits, warnings)
    return bool(cells)
