"""Judge the output files that a user brings to `mmt audit`, as if `mmt-grid` had made them.

The *verdict* says whether the user's model gains from its image. Each file has a *role*: the model
with the right images, the text-only model, or a *control* that was retrained on noise or on
shuffled images. With the outputs of controls, the model gets the verdict of any trained model.
Without them it is a *fixed* system, which is compared with itself given wrong images.

The analysis reads only the experiments of `mmt-grid`, so this module builds one. Each run is stored
as a finished *trial*, and a `Cell` points to it. A `Space` names the experiment and its metrics,
and a `Design` says which systems are the model's *rivals*, those that it must beat.
"""

from datetime import UTC, datetime
from pathlib import Path
from statistics import fmean

from grid.analysis.experiment import Experiment
from grid.analysis.measures import as_recorded, measures_of
from grid.analysis.results import Results
from grid.audit.answer import AuditAnswer, report_and_answer
from grid.design import Arm, Cell, Cells, Design, System
from grid.records import record
from grid.space import Space
from mmt.auditing.output_runs import CONTROLS, SPLIT, TEXT_ONLY, OutputRun, OutputRuns
from mmt.scoring.metric_lookup import find_metric
from mmt.scoring.split_scores import RIGHT
from mmt.store.folders import Store
from mmt.store.records import Judged, Traits, new_result
from mmt.store.sentence_counts import Measure
from mmt.support.files import digest
from mmt.support.version import commit
from mmt.trial.stored_outputs import add_scores, write_outputs

SCORE = "score"  # the metric's name, where the files hold scores in place of translations
SCORED_SENTENCES = "the scored sentences"  # what the report then calls the corpus


def audit_files(
    outputs: OutputRuns,
    metric: str | None,
    references: list[Path],
    flags: list[str],
    store: Store,
) -> AuditAnswer:
    """Store the runs, write their report, and return the verdict.

    `metric` is None if the files hold scores. `flags` are the words that repeat this command.
    """
    systems = _systems(outputs)
    cells = Cells(lambda system, seed, _: _stored_cell(system, seed, outputs, references, store))
    for run in outputs.runs:
        cells.of(systems[run.role], [run.seed])

    space = _space(outputs, metric or SCORE, list(cells))
    measures, primary = measures_of(space, [], lambda name: _measure(name, outputs))
    experiment = Experiment(
        store=store,
        space=space,
        design=_design(systems, outputs, measures, primary),
        measures=measures,
        texts={outputs.pair: {SPLIT: outputs.split}},
        digests={outputs.pair: {SPLIT: outputs.split.text_digest}},
        sizes={outputs.pair: {SPLIT: len(outputs.split)}},
        data=references[0].resolve().parent if references else Path.cwd(),
        corpus_name=f"the references in {references[0].name}" if references else SCORED_SENTENCES,
        overrides={},
        flags=flags,
        plug_ins=[],
    )
    results = Results.of(experiment, cells)
    with store.locked(experiment.folder):
        record(results)
    return _with_signature_and_changes(report_and_answer(results), outputs)


def _systems(outputs: OutputRuns) -> dict[str, System]:
    """Return a `System` for each role that has files, by that role."""
    first_runs = [run for run in outputs.runs if run.seed == 1]
    has_controls = any(run.role in CONTROLS for run in first_runs)
    systems = {}
    for run in first_runs:
        judged = Judged.NOT
        if run.role == RIGHT:
            judged = Judged.AGAINST_RIVALS if has_controls else Judged.AGAINST_ITSELF
        own_image = "never" if run.role == TEXT_ONLY else "always"
        name = "right images" if run.role == RIGHT else run.role
        settings = {"outputs": run.role, "pair": outputs.pair, "mask": "none"}
        systems[run.role] = System(
            id=digest(settings),
            settings=settings,
            words={"outputs": name},
            name=name,
            traits=Traits(judged, own_image, trains=has_controls),
            # A system is known by its first run, so that a verdict on further seeds of the same
            # model allows for the look at the earlier ones.
            code={"outputs": _content_hash(run, only_right=True)},
            departures={},
        )
    return systems


def _content_hash(run: OutputRun, only_right: bool = False) -> str:
    """Hash what a run wrote: its translations, or else its scores.

    The hash goes into ids, so that other outputs give another trial. `only_right` keeps just the
    first entry, which is that with the right images.
    """
    translations = run.scored.outputs.translations
    content = list(translations.values())
    if not translations:
        content = [counts.tolist() for counts in run.scored.counts.values()]
    return digest(content[:1] if only_right else content)


def _stored_cell(
    system: System, seed: int, outputs: OutputRuns, references: list[Path], store: Store
) -> Cell:
    """Store one run as a finished trial, and return the cell that points to it.

    An earlier copy is replaced, since scoring is cheap. The fields about training, which files
    cannot tell, are zero or empty.
    """
    role = system.settings["outputs"]
    split = outputs.split
    (run,) = [run for run in outputs.runs if (run.role, run.seed) == (role, seed)]
    config = system.settings | {"seed": seed}
    test_set = [split.text_digest, split.groups]
    trial_id = digest([config, system.code, test_set, _content_hash(run)])

    result = new_result(trial_id, config)
    result["without_features"] = []
    result["doubts"] = {SPLIT: run.doubts}
    result["warnings"] = outputs.warnings
    add_scores(result, {SPLIT: run.scored})
    system_identity = config | {"outputs code": system.code["outputs"]}
    provenance = {
        "started": datetime.now(UTC).isoformat(timespec="milliseconds"),
        "commit": commit(),
        "files": run.files,
        "references": [str(path.resolve()) for path in references],
        "data": {SPLIT: {"text": split.text_digest}},
    }

    folder = store.trial(trial_id)
    with store.locked(folder.path):
        folder.write(
            "config", {"id": trial_id, "config": config, "stages": [], "system": system_identity}
        )
        folder.write("provenance", provenance)
        write_outputs(folder, {SPLIT: run.scored}, [split])
        folder.write("result", result)
    is_for_tuning = False
    return Cell(system, seed, is_for_tuning, trial_id, folder, stages=[], missing_features=None)


def _space(outputs: OutputRuns, metric: str, cells: list[Cell]) -> Space:
    """Make a space under a name of its own, so that no audit replaces another's report."""
    scale = outputs.scale
    content = [[cell.id for cell in cells], metric, scale.margin, scale.higher_is_better]
    return Space(
        name=f"audit-files-{digest(content)[:8]}",
        description="These are the outputs of your own runs, which `mmt audit` read from files.",
        metric=metric,
        margin=scale.margin,
        metrics=[] if metric == SCORE else ["chrf"],
    )


def _measure(name: str, outputs: OutputRuns) -> Measure:
    """Find a metric by its name. Scores that the user brought have no code of ours behind them."""
    if name == SCORE:
        return Measure(SCORE, outputs.scale, version=[])
    return Measure.of(find_metric(name))


def _design(
    systems: dict[str, System], outputs: OutputRuns, measures: dict[str, Measure], primary: str
) -> Design:
    """Return the design, which tells the analysis each system's seeds and the model's rivals.

    Nothing is tuned, so each system is one `Arm` with a single choice of settings.
    """
    rivals = {role: system.id for role, system in systems.items() if role != RIGHT}
    arms = {}
    for role, system in systems.items():
        has_rivals = system.traits.judged == Judged.AGAINST_RIVALS
        arms[system.id] = Arm(
            system=system.id,
            choices=[system.id],
            seeds=[run.seed for run in outputs.runs if run.role == role],
            family=system.id,
            is_plain=True,
            text_only=None if role == TEXT_ONLY else rivals.get(TEXT_ONLY),
            rivals=rivals if has_rivals else {},
        )
    return Design(
        systems={system.id: system for system in systems.values()},
        arms=arms,
        comparisons=[],
        metrics=[as_recorded(measure) for measure in measures.values()],
        primary=primary,
        varying=[],
        tuned=[],
        tuning_seeds=[],
        looks=[],
    )


def _with_signature_and_changes(answer: AuditAnswer, outputs: OutputRuns) -> AuditAnswer:
    """Add to the answer how the metric was computed, and what share wrong images changed.

    That share of the translations is left out if no run has outputs with wrong images.
    """
    added_json: dict[str, object] = {"signature": outputs.signature}
    opening = f"({outputs.signature})"
    scores = [run.scored.scores for run in outputs.runs]
    if shares := [of_run["changed_share"] for of_run in scores if "changed_share" in of_run]:
        added_json["changed_share"] = fmean(shares)
        opening = f"Wrong images changed {fmean(shares):.1%} of the translations. {opening}"
    return AuditAnswer(answer.json | added_json, f"{opening}\n\n{answer.text}")
