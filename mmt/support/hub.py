"""The one place that loads models through transformers and the Hugging Face hub."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mmt.errors import InputError


@contextmanager
def _fetching(name: str) -> Iterator[None]:
    from huggingface_hub import constants

    before = constants.HF_HUB_DISABLE_TELEMETRY
    constants.HF_HUB_DISABLE_TELEMETRY = before or "HF_HUB_DISABLE_TELEMETRY" not in os.environ
    try:
        yield
    except (OSError, ValueError) as error:
        if "trust_remote_code" in str(error):
            raise InputError(
                f"'{name}' runs code of its own. Only a saved model may, with --trust-code."
            ) from None
        cause = str(error).strip().splitlines()[0]
        raise InputError(f"Cannot load '{name}' from a folder or from the hub: {cause}") from None
    finally:
        constants.HF_HUB_DISABLE_TELEMETRY = before


@contextmanager
def quiet() -> Iterator[None]:
    """Without transformers' messages and progress bars, for the while."""
    from transformers import logging

    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()


def load(loader: str, name: str, trust_code: bool = False) -> Any:
    """`loader` is a class of transformers, such as AutoModel. It never asks a question."""
    options: dict[str, Any] = {"trust_remote_code": trust_code}
    if loader == "AutoModel" and not trust_code:
        # A config may name an implementation of either that is code on the hub.
        options |= {"attn_implementation": None, "experts_implementation": None}
    with _fetching(name), quiet():
        import transformers

        return getattr(transformers, loader).from_pretrained(name, **options)


def weights_file(name: str) -> Path:
    with _fetching(name):
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(name, "model.safetensors"))
