"""Ray and MLflow are switched to silence before either is first imported."""

import os

from grid.launch.offline import import_ray


def test_mlflows_telemetry_is_off_when_ray_is_imported_first(monkeypatch):
    """Tune imports MLflow as it starts any job, such as extracting features before a sweep."""
    import_ray(local=True)
    monkeypatch.delenv("MLFLOW_DISABLE_TELEMETRY")
    monkeypatch.delenv("MLFLOW_MODEL_CATALOG_URI")

    import_ray(local=True)

    assert os.environ["MLFLOW_DISABLE_TELEMETRY"] == "true"
    assert os.environ["MLFLOW_MODEL_CATALOG_URI"] == ""
