"""Runs the trials of a plan that are not done, and records the launch.

A *cell* is one system with one seed. A sweep works in *rounds*: it runs every cell that is known so
far, and then asks the stored results whether they call for more. They do when tuning has chosen a
setting, or when a verdict needs more seeds. `grid/cli.py` calls the steps here in their order.

A *space* is an experiment's YAML file, a *plan* lists its cells on some data, and a *launch* is the
record of running it. A *verdict* says whether a model gains from its image. A *contrastive set*
gives each ambiguous sentence twice, with two images, and a trial scores a *hit* when it prefers the
translation that fits the image. The *mirror* copies results into MLflow.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from grid.analysis.contrastive import ContrastiveScores
from grid.analysis.looks import remember_looks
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
from grid.plan.warnings import plan_warnings
from grid.records import record
from grid.report import gaps
from grid.report.changes import keep_photos
from grid.tracking import Mirror
from mmt.errors import Damaged
from mmt.speed.hardware import choose
from mmt.store.launches import Running, announcing
from mmt.support.command_line import IfChanged
from mmt.support.console import say, track
from mmt.trial.base import Trial
from mmt.trial.contrastive_set import ContrastiveSet
from mmt.trial.reuse import check_stored, start_afresh

POLL_SECONDS = 2  # between two readings of the trials' folders, while they run


def warn(plan: Plan) -> None:
    """Tell the user what the plan reads, what it ignores, and which of its cells cannot run."""
    lines = plan_warnings(plan)
    former = former_trials(plan)
    if former:
        lines.append(f"Kept, and not counted here: {former}.")
    lines += gaps.waiting(plan.cells)
    for line in lines:
        say(line)


def set_aside_stored(plan: Plan) -> None:
    """Move all the stored work of the plan's trials out of the way, for `--rerun`."""
    trials = _trials_of(plan, plan.results().cells)
    start_afresh(trials, plan.store, choose("cpu"))
    plan.start_again()


def run_pending(
    plan: Plan,
    mirror: Mirror,
    request: Request,
    address: str | None,
    after_extraction: Callable[[], None],
    if_changed: IfChanged,
) -> None:
    """Run round after round, for as long as the results call for more trials.

    Ray is started only if there is work for it. `after_extraction` is called whenever features have
    been extracted from photos, so that the cells which waited for them can be checked.
    """
    tried_ids: set[str | None] = set()  # A trial that fails is not run again in a later round.
    checked_ids: set[str | None] = set()
    with announcing(plan.store) as announce, Cluster(request, address) as cluster:
        while True:
            # Each of the next three steps may change the cells, which are then worked out again.
            results = plan.results()
            if _extract_features(plan, cluster):
                after_extraction()
                continue
            if _set_aside_outdated(plan, checked_ids, if_changed):
                plan.start_again()  # The outdated results may have chosen some of the cells.
                continue
            verdicts_need_hits = plan.experiment.primary.own_set is not None
            if verdicts_need_hits and _score_contrastive_set(plan, results):
                continue

            untried = [cell for cell in results.cells if cell.id not in tried_ids]
            cells = [cell for cell in untried if cell.status().can_run]
            is_first_round = not tried_ids
            if cells or is_first_round:
                say(f"{plan.space.name}: {len(results.cells):,} cells, {len(cells):,} to run.")
            if not cells:
                return

            _record_so_far(plan, results)
            if is_first_round:
                _start_ray_and_mlflow(cluster, mirror, results)
            _run_round(plan, results, cells, mirror, cluster, announce)
            tried_ids.update(cell.id for cell in cells)


def _extract_features(plan: Plan, cluster: Cluster) -> bool:
    """Extract the features that cells lack, and return whether there were any.

    This comes before any trial, since even a control's id follows the shape of the real features.

    A control is the same model trained on noise or on shuffled features.
    """
    extracted_before = len(plan.extracted)
    # Reading `plan.cells` makes the cells again after an extraction, which finds what they lack.
    while plan.cells and plan.to_extract:
        extract_next(plan, cluster)
    return len(plan.extracted) > extracted_before


def _set_aside_outdated(plan: Plan, checked_ids: set[str | None], if_changed: IfChanged) -> bool:
    """Check whether stored work may be reused, and return whether any was set aside instead.

    Work is outdated if the code that made it has changed since, and `if_changed` says what to do
    then. Each trial is checked once in a sweep, so its id is added to `checked_ids`.
    """
    # A recalled trial finished earlier and lacks its features here, so it could not be run again.
    to_skip = checked_ids | plan.recalled
    unchecked = [cell for cell in plan.cells if cell.id not in to_skip]
    checked_ids.update(cell.id for cell in unchecked)
    return check_stored(_trials_of(plan, unchecked), plan.store, choose("cpu"), if_changed)


def _trials_of(plan: Plan, cells: Sequence[Cell]) -> list[Trial[Any]]:
    """List the trials whose stored work belongs to these cells, each once.

    A trial that audits a finished system puts the contrastive set to it in a second trial, which is
    listed too.
    """
    by_id = {cell.id: plan.trials[cell] for cell in cells if cell.id}
    trials = list(by_id.values())
    contrastive = plan.contrastive_set()
    if contrastive is None:
        return trials
    audits = [trial.answers.audit_on(contrastive) for trial in trials if trial.answers]
    return trials + audits


def _record_so_far(plan: Plan, results: Results) -> None:
    """Record the launch before a round, so that it can be reported on if the sweep is stopped.

    A verdict that led to more seeds is remembered too, since later intervals must allow for it.
    """
    with plan.store.locked(results.experiment.folder):
        record(results)
    if not plan.design.looks:
        return
    for candidate in results.candidates:
        if candidate.has_ended:
            remember_looks(plan.store, candidate)


def _start_ray_and_mlflow(cluster: Cluster, mirror: Mirror, results: Results) -> None:
    """Start Ray and open MLflow's store side by side, since each takes several seconds."""
    cluster.start(meanwhile=partial(mirror.open, results))
    mirror.sync(results)
    mirror.mark_running()
    say(mirror.directions())


def _run_round(
    plan: Plan,
    results: Results,
    cells: list[Cell],
    mirror: Mirror,
    cluster: Cluster,
    announce: Callable[[Running], None],
) -> None:
    """Run these cells. Meanwhile show progress, update MLflow, and score the finished trials."""
    for cell in cells:
        if cell.folder:  # An earlier try's failure or progress would be shown as this one's.
            cell.folder.remove("failure")
            cell.folder.remove("progress")

    stages: list[str] = []
    for cell in results.cells:
        stages += cell.stages
    # This note tells `--status` what is running, and keeps `mmt prune` from removing it.
    running = Running(
        space=plan.space.name,
        trials=[cell.id for cell in results.cells if cell.id],
        stages=stages,
    )
    announce(running)

    def announce_time_left(seconds: float) -> None:
        announce(replace(running, seconds_left=seconds))

    progress = Progress(plan, cells, announce_time_left)
    scoring = ScoringAhead(results.experiment, results.cells)
    with (
        repeating(scoring.score_finished, POLL_SECONDS),
        repeating(progress.show, POLL_SECONDS),
        repeating(partial(mirror.sync, results), POLL_SECONDS),
    ):
        run_trials(plan, cells, cluster)
    progress.show()


def record_with_data(plan: Plan) -> Results:
    """Record the launch, with what its report can get only from the data, and return its results.

    That is the trials' hits on a contrastive set, and small copies of the photos.
    """
    _score_contrastive_set(plan, plan.results())
    results = plan.results()

    def thumbnails(pair: str, split: str) -> list[bytes]:
        return plan.folders[pair].thumbnails(pair, split)

    with plan.store.locked(results.experiment.folder):
        record(results)
        keep_photos(results, thumbnails)
    return results


def _score_contrastive_set(plan: Plan, results: Results) -> bool:
    """Score the finished trials on the space's contrastive set. Return whether any was new."""
    scores = results.experiment.contrastive
    contrastive = plan.contrastive_set()
    if scores is None or contrastive is None:
        return False
    cells = scores.still_to_score(results.systems)
    earlier_hits = dict(scores.hits)
    for cell in track(cells, "Scoring the contrastive set"):
        _add_hits(plan, cell, contrastive, scores, earlier_hits)
    return bool(cells)


def _add_hits(
    plan: Plan,
    cell: Cell,
    contrastive: ContrastiveSet,
    scores: ContrastiveScores,
    earlier_hits: Mapping[str, list[float]],
) -> None:
    """Add one finished cell's hits on the contrastive set to `scores`, or say why it has none.

    `earlier_hits` has the hits that were recorded before, by trial. They stand in if the trial's
    model has been removed since.
    """
    folder = cell.folder
    assert folder is not None
    sources = contrastive.sentences(cell.settings["pair"]).source
    try:
        hits, warnings = plan.trials[cell].contrastive_hits(contrastive, plan.store, folder)
    except Damaged as error:
        scores.leave_out(cell, str(error))
    except FileNotFoundError:
        if folder.model.exists():
            raise
        # Its model was pruned or not exported, so the hits that it once had stand.
        if folder.id in earlier_hits:
            scores.add(cell, sources, np.array(earlier_hits[folder.id]), [])
        else:
            scores.leave_out(cell, "its model has been removed.")
    else:
        scores.add(cell, sources, hits, warnings)
