"""Applies the flags that shape a report, such as `--name` and `--metric`, to a space.

A *space* describes an experiment, and its *sections* are the entries of its YAML file. A *verdict*
says whether a model gains from its image, and the *margin* is the smallest gain that matters. A
*contrastive set* gives each ambiguous sentence twice, with images that call for different
translations. Accuracy on such a set can serve as a metric.
"""

from pathlib import Path
from typing import Any, NamedTuple

from grid.space import Space, names_contrastive
from mmt.plugins.lookup import names_file


class ReportChoices(NamedTuple):
    """The choices that a command's flags make about the report. They change no trial."""

    names: dict[str, str]  # from --name
    columns: dict[str, str]  # from --column
    metrics: list[str]  # from --metrics
    metric: str | None = None  # from --metric, to draw verdicts on in place of the space's

    @property
    def typed_metrics(self) -> list[str]:
        """Every metric that the command names."""
        return [*self.metrics, self.metric] if self.metric else self.metrics

    def applied_to(self, space: Space) -> Space:
        """Return a copy of a space with these choices in its sections.

        If `--metric` changes the metric of the verdicts, the space's margin is dropped, and its own
        metric is kept as a further one.
        """
        sections: dict[str, Any] = {
            "names": space.names | self.names,
            "columns": self.columns or space.columns,
            "contrastive": space.contrastive_set_for(self.typed_metrics),
        }
        if self.metric:
            sections["metric"] = self.metric
        if self.metric and not _is_same_metric(self.metric, space.metric):
            # The space's margin is in its own metric, which stays in the tables.
            sections["margin"] = None
            if space.metric not in ("bleu", *space.metrics):
                sections["metrics"] = [*space.metrics, space.metric]
        return space.model_copy(update=sections)


def _is_same_metric(typed: str, of_space: str) -> bool:
    """Return whether `--metric` names the space's own metric, perhaps in another spelling."""
    if names_contrastive(typed):
        return names_contrastive(of_space)
    if names_file(typed):
        return Path(typed).expanduser().resolve() == Path(of_space).resolve()
    return typed.strip().lower() == of_space.strip().lower()
