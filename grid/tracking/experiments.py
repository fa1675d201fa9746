"""Finds or makes the MLflow experiment that holds the runs of a search space.

A user may rename an experiment in MLflow's UI, so it is known by a tag and not by its name.

A *space* is one of our experiments, as a YAML file describes it. It is passed here by its name.
"""

from collections.abc import Iterator
from typing import Any

from grid.launch.offline import import_mlflow

SPACE_TAG = "mlflow.space"  # the UI shows no tag that starts with `mlflow.`


def find_experiment(client: Any, space: str, artifacts: str | None) -> Any:
    """Return the space's experiment, even if it was deleted in the UI, or None if it has none.

    Earlier releases set no tag. Their experiment is known by its name or, if it was renamed, by
    `artifacts`, the place where its runs keep their files.
    """
    named = client.get_experiment_by_name(space)
    if named and named.tags.get(SPACE_TAG) == space:
        return named
    untagged = []
    for experiment in _all_experiments(client):
        if experiment.tags.get(SPACE_TAG) == space:
            return experiment
        is_alike = experiment.name == space or experiment.artifact_location == artifacts
        if is_alike and SPACE_TAG not in experiment.tags:
            untagged.append(experiment)
    for experiment in untagged:
        if experiment.name == space:
            return experiment
    return untagged[0] if untagged else None


def open_experiment(client: Any, space: str, artifacts: str | None, tags: dict[str, str]) -> str:
    """Return the id of the space's experiment, after restoring it or making it with these tags."""
    experiment = find_experiment(client, space, artifacts)
    if experiment is None:
        name = space
        while client.get_experiment_by_name(name):  # another space's was renamed to this
            name += " (new)"
        return str(client.create_experiment(name, artifacts, tags | {SPACE_TAG: space}))
    if experiment.lifecycle_stage == "deleted":
        client.restore_experiment(experiment.experiment_id)
    if SPACE_TAG not in experiment.tags:
        client.set_experiment_tag(experiment.experiment_id, SPACE_TAG, space)
    return str(experiment.experiment_id)


def _all_experiments(client: Any) -> Iterator[Any]:
    """Yield every experiment, the deleted ones too. MLflow lists them a page at a time."""
    deleted_too = import_mlflow().entities.ViewType.ALL
    page = client.search_experiments(deleted_too)
    yield from page
    while page.token:
        page = client.search_experiments(deleted_too, page_token=page.token)
        yield from page
