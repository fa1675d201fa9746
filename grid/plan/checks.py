"""Finds, before any trial starts, the faults that would otherwise show only after hours.

`grid/cli.py` runs these checks on a *plan*, which lists an experiment's trials. A *cell* is one
system with one seed, and a *plug-in* is a user's own class. A *contrastive set* is an extra test
set of ambiguous sentences, on which the trials are scored after they have trained.
"""

from typing import Any

from grid.analysis.measures import check_primary
from grid.plan.plan import Plan
from mmt.errors import InputError
from mmt.plugins.blame import PlugInError
from mmt.scoring.sentence_metrics import sentence_counts
from mmt.speed.hardware import choose
from mmt.store.sentence_counts import RECORDED
from mmt.trial.base import Trial
from mmt.trial.run import check_plugins

SAMPLE_SENTENCES = 2  # that each metric is tried on


def check_scoring(plan: Plan) -> None:
    """Refuse a plan whose report could not be scored, in a metric or on its contrastive set."""
    check_primary(plan.experiment)
    _try_metrics(plan)
    contrastive = plan.contrastive_set()
    if contrastive is None:
        return
    for cell in plan.cells:
        contrastive.sentences(cell.settings["pair"])  # Reading it shows any fault in its files.
        plan.trials[cell].check_contrastive_set(contrastive)


def _try_metrics(plan: Plan) -> None:
    """Score a few references against themselves, in each metric that trials do not record.

    Such a metric is first computed once trials have finished, so a fault in it would show late.
    """
    further = [measure for measure in plan.measures.values() if measure.name not in RECORDED]
    for pair, splits in plan.experiment.texts.items():
        with_references = next(split for split in splits.values() if split.target)
        sample = with_references.first(SAMPLE_SENTENCES)
        hypotheses = list(sample.references)
        for measure in further:
            if measure.code is None:
                continue
            try:
                sentence_counts(measure.code, pair, sample.source, hypotheses, sample.references)
            except InputError as error:
                raise InputError(f"{error}\nNothing was started.") from None


def check_trials(plan: Plan, rerun: bool, rehearse: bool, precision: str) -> None:
    """Fetch pretrained models, and refuse inputs that would give wrong results.

    With `rehearse`, each plug-in is also tried on a few sentences.
    """
    cells_to_run = [cell for cell in plan.cells if rerun or not cell.status().has_ended]
    to_run = [plan.trials[cell] for cell in cells_to_run]

    # Each model is fetched once here, so that the workers do not all download it at once.
    one_for_each_backbone = {trial.config.flat().get("backbone"): trial for trial in to_run}
    for trial in one_for_each_backbone.values():
        trial.fetch()

    cells_with_ids = [cell for cell in plan.cells if cell.folder]
    for trial in plan.distinct_inputs(cells_with_ids):
        trial.inputs.check(plan.store)

    if rehearse:
        _rehearse(plan, [trial for trial in to_run if trial.identity], precision)


def _rehearse(plan: Plan, trials: list[Trial[Any]], precision: str) -> None:
    """Try the trials' plug-ins on a few sentences, and raise InputError if one fails.

    This runs on the CPU, so that the command's own process takes no GPU memory from the trials.
    """
    try:
        check_plugins(trials, plan.store, choose("cpu", precision))
    except PlugInError as error:
        raise InputError(f"{error}\nNothing was started. --no-rehearse skips this check.") from None
