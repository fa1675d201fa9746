"""Multimodal machine translation: data, models, training and evaluation."""

from importlib.util import find_spec

if find_spec("fcntl") is None:
    raise SystemExit("mmt-grid needs Linux or macOS for its locks. On Windows, run it in WSL.")
