"""The metrics of a space, found afresh or read from a launch's record."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from grid.design import RecordedMetric
from grid.space import Space
from mmt.errors import InputError
from mmt.plugins.lookup import ONLY_STAND_INS
from mmt.scoring.sentence_metrics import SentenceMetric, find_metric
from mmt.store.sentence_counts import Measure


def measures_of(
    space: Space, more: Iterable[str], find: Callable[[str], Measure]
) -> tuple[dict[str, Measure], str]:
    """Each with its margin, by name, and the name of the one that verdicts are drawn on."""
    primary, *others = map(find, [space.metric, "bleu", "nll", *space.metrics, *more])
    margins = {"bleu": space.bleu_margin, "nll": space.nll_margin}
    if space.margin:
        margins[primary.name] = space.margin
    measures = {}
    for measure in [*others, primary]:
        margin = margins.get(measure.name, measure.scale.margin)
        measures[measure.name] = replace(measure, scale=replace(measure.scale, margin=margin))
    check_columns(measures)
    return measures, primary.name


def check_columns(measures: dict[str, Measure]) -> None:
    if len({measure.column for measure in measures.values()}) < len(measures):
        raise InputError("Two metrics have one name. Give each plug-in a `label` of its own.")


def as_recorded(measure: Measure) -> RecordedMetric:
    """A plug-in's cached counts serve without it only if their mean is the system's score."""
    is_shipped = measure.code is not None and not measure.code.is_plug_in
    version = measure.version if measure.statistic is SentenceMetric.of else []
    return RecordedMetric(measure.name, measure.scale, version, is_shipped)


def from_record(metric: RecordedMetric) -> Measure:
    """No record may run code, so a plug-in has only its cached counts."""
    if metric.is_shipped:
        return Measure.of(find_metric(metric.name, {ONLY_STAND_INS: True}), metric.scale.margin)
    return Measure(metric.name, metric.scale, metric.version)
