"""Finding the metric that a user names: one of this project's, or a plug-in in their own file."""

from mmt.plugins.lookup import Lookup, Sources
from mmt.scoring.command_metrics import comet_metric
from mmt.scoring.contrastive import CONTRASTIVE, ContrastiveByOutputs
from mmt.scoring.sentence_metrics import SENTENCE_METRICS, Metric, SentenceMetric
from mmt.scoring.word_accuracy import Colors, ambiguous_metric

_METRICS = Lookup[SentenceMetric](
    "metric",
    SentenceMetric,
    shipped=SENTENCE_METRICS | {"colors": Colors, CONTRASTIVE: ContrastiveByOutputs},
    # These take an argument after a colon, as in `ambiguous:FILE`.
    made={"ambiguous": ambiguous_metric, "comet": comet_metric},
)


def find_metric(value: str, sources: Sources | None = None) -> Metric:
    """Return the metric for a name such as `chrf`, `comet:MODEL` or `mine.py`.

    `sources` holds the plug-in code that has been read so far, so that a file is read only once.
    """
    return _METRICS.find(value, sources)
