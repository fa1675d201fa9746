"""The one place that loads models through transformers and the Hugging Face hub."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mmt.errors import InputError


@contextmanager
def _fetching(name: str) -> Iterator[None]:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        yield
    except (OSError, ValueError) as error:
        cause = str(error).strip().splitlines()[0]
        raise InputError(f"Cannot load '{name}' from a folder or from the hub: {cause}") from None


def load(loader: str, name: str) -> Any:
    """`loader` is a class of transformers, such as AutoModel."""
    with _fetching(name):
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        return getattr(transformers, loader).from_pretrained(name)


def weights_file(name: str) -> Path:
    with _fetching(name):
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(name, "model.safetensors"))
