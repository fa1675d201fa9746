"""The metrics of an experiment, found afresh or read from a launch's record.

A *space* is the YAML file that describes an experiment, and a *launch* is one run of `mmt-grid` on
it. The launch's *record* holds its `Design`, so that a report can be made later without the data.

A `Measure` is a metric together with its `scale`, which says how its scores are shown and compared,
and holds its *margin*, the smallest gain that matters. The *primary* measure decides the
*verdicts*, which say whether a model gains from its image. A metric is *shipped* with this project
or is a user's *plug-in*, and its *counts* are its numbers for each sentence. A *contrastive set*
gives each ambiguous sentence twice, with two images, and accuracy on it is one more metric.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from grid.analysis.contrastive import contrastive_measure
from grid.analysis.experiment import Experiment
from grid.design import Design, RecordedMetric
from grid.space import Space, names_contrastive
from mmt.errors import InputError
from mmt.plugins.lookup import ONLY_STAND_INS
from mmt.scoring.contrastive import CONTRASTIVE
from mmt.scoring.metric_lookup import find_metric
from mmt.scoring.sentence_metrics import SentenceMetric
from mmt.store.sentence_counts import Measure


def measures_of(
    space: Space, more: Iterable[str], find: Callable[[str], Measure]
) -> tuple[dict[str, Measure], str]:
    """Return a space's measures by name, and the name of the primary one.

    `more` are further metrics from the command line. `find` gives the measure for a name as the
    user wrote it. The caller supplies it, since a plan, a stored launch and an audit of files each
    look metrics up in their own way.

    BLEU and NLL are always among the measures, and so is accuracy on any contrastive set. Each gets
    the margin that the space gives it, or else keeps its own.
    """

    def measure_named(name: str) -> Measure:
        """Return the measure for a name, which may be `contrastive` or `contrastive:FOLDER`.

        That one is made from the space's section on its contrastive set, which `find` lacks.
        """
        if space.contrastive and names_contrastive(name):
            return contrastive_measure(space.contrastive)
        return find(name)

    primary = measure_named(space.metric)
    other_names = ["bleu", "nll", *space.metrics, *more]
    if space.contrastive:
        other_names.append(CONTRASTIVE)
    others = [measure_named(name) for name in other_names]

    margins = {"bleu": space.bleu_margin, "nll": space.nll_margin}
    if space.margin is not None:
        margins[primary.name] = space.margin
    measures = {}
    for measure in [*others, primary]:
        margin = margins.get(measure.name, measure.scale.margin)
        measures[measure.name] = replace(measure, scale=replace(measure.scale, margin=margin))
    check_columns(measures)
    return measures, primary.name


def recorded_measures(
    design: Design, space: Space, typed: Sequence[str]
) -> tuple[Design, dict[str, Measure]]:
    """Return a recorded launch's design and measures, with the metrics that a command adds.

    `typed` are the values of `--metrics` and `--metric`, which have been applied to `space`. Only
    they may run a plug-in's code.
    """
    measures = {metric.name: from_record(metric) for metric in design.metrics}
    if space.contrastive:
        measures[CONTRASTIVE] = _recorded_contrastive(design, space, typed)

    primary = design.primary
    for name in typed:
        if space.contrastive and names_contrastive(name):
            canonical = CONTRASTIVE
        else:
            metric = find_metric(name)
            canonical = metric.name
            known = measures.get(canonical)
            measures[canonical] = Measure.of(metric, known.scale.margin if known else None)
        if name == space.metric:
            primary = canonical
    check_columns(measures)
    metrics = [as_recorded(measure) for measure in measures.values()]
    return replace(design, metrics=metrics, primary=primary), measures


def _recorded_contrastive(design: Design, space: Space, typed: Sequence[str]) -> Measure:
    """Return the measure of the space's contrastive set, with any margin that was recorded.

    Refuse a set that this command names, as in `contrastive:FOLDER`, and that the launch never
    scored.
    """
    assert space.contrastive is not None
    measure = contrastive_measure(space.contrastive)
    for recorded in design.metrics:
        if (recorded.name, recorded.version) == (CONTRASTIVE, measure.version):
            return replace(measure, scale=recorded.scale)
    if any(names_contrastive(name) and ":" in name for name in typed):
        raise InputError(
            f"The launch has no scores on the contrastive set {space.contrastive.data}, and "
            "scoring needs the data. Give --data too. Finished trials are not trained again."
        )
    return measure  # Earlier releases scored the set, but did not list it among the metrics.


def check_columns(measures: dict[str, Measure]) -> None:
    """Refuse two metrics whose scores would go into one column of a table."""
    columns = {measure.column for measure in measures.values()}
    if len(columns) < len(measures):
        raise InputError("Two metrics have one name. Give each plug-in a `label` of its own.")


def check_primary(experiment: Experiment) -> None:
    """Refuse to draw verdicts on contrastive accuracy where there is no contrastive set."""
    if experiment.primary.name != CONTRASTIVE or experiment.primary.own_set:
        return
    for pair, splits in experiment.texts.items():
        if not any(split.is_in_pairs and split.target for split in splits.values()):
            raise InputError(
                f"Contrastive accuracy needs a contrastive set, and no test set of {pair} has "
                "each source twice running, with two images. Name a set such as CoMMuTE with "
                "--metric contrastive:FOLDER."
            )


def as_recorded(measure: Measure) -> RecordedMetric:
    """Describe a measure for a launch's record, from which `from_record` restores it."""
    is_shipped = measure.code is not None and not measure.code.is_plug_in
    # A record holds no code. So a plug-in's cached counts can serve a later report only if the
    # default statistic, their mean, is its score. Without the version, they are not found.
    can_serve = is_shipped or measure.statistic is SentenceMetric.of
    version = measure.version if can_serve else []
    return RecordedMetric(measure.name, measure.scale, version, is_shipped)


def from_record(metric: RecordedMetric) -> Measure:
    """Restore a measure from a launch's record.

    A shipped metric is looked up by its name. Reading a record must never run a user's code, so a
    plug-in comes back without its code, and has only the counts that were cached.
    """
    if metric.is_shipped:
        return Measure.of(find_metric(metric.name, {ONLY_STAND_INS: True}), metric.scale.margin)
    return Measure(metric.name, metric.scale, metric.version)
