"""Multimodal machine translation: data, models, training and evaluation."""

from importlib.util import find_spec

from mmt.moved import keep_released_imports

if find_spec("fcntl") is None:
    raise SystemExit("mmt-grid needs Linux or macOS for its locks. On Windows, run it in WSL.")

keep_released_imports()
