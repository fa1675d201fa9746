"""The one place that reaches transformers and the Hugging Face hub."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safetensors import SafetensorError, safe_open

from mmt.errors import InputError, damaged, describe
from mmt.support.files import digest, file_digest, read_json

if TYPE_CHECKING:
    from mmt.support.transfer import RemoteFile

WAIT_SECONDS = 30
LEAST_WORDS = 10
# By default transformers runs kernels that it fetches, and asks a service to convert weights.
NO_REMOTE_CODE = {"USE_HUB_KERNELS": "0", "DISABLE_SAFETENSORS_CONVERSION": "true"}
NOT_GIVEN = "it has no such name or revision, or wants you to log in with `hf auth login`."


@contextmanager
def _without_telemetry() -> Iterator[None]:
    from huggingface_hub import constants

    before = constants.HF_HUB_DISABLE_TELEMETRY
    constants.HF_HUB_DISABLE_TELEMETRY = before or "HF_HUB_DISABLE_TELEMETRY" not in os.environ
    try:
        yield
    finally:
        constants.HF_HUB_DISABLE_TELEMETRY = before


@contextmanager
def _without_remote_code() -> Iterator[None]:
    """Unless the user has set these variables."""
    added = NO_REMOTE_CODE.keys() - os.environ.keys()
    os.environ.update({name: NO_REMOTE_CODE[name] for name in added})
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)


@contextmanager
def _fetching(name: str) -> Iterator[None]:
    try:
        with _without_telemetry(), _without_remote_code():
            yield
    except (OSError, ValueError, ImportError, SafetensorError) as error:
        check_files(Path(name))
        if "trust_remote_code" in str(error):
            raise InputError(
                f"'{name}' runs code of its own. Only a saved model may, with --trust-code."
            ) from None
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise InputError(f"Cannot load '{name}' from a folder or from the hub: {cause}") from None


def check_files(folder: Path) -> None:
    """Name any file of a saved model that was cut short."""
    readers: dict[str, Any] = {".json": read_json, ".safetensors": lambda p: safe_open(p, "np")}
    for path in (file for file in sorted(folder.glob("*")) if file.suffix in readers):
        try:
            readers[path.suffix](path)
        except (ValueError, SafetensorError):
            raise damaged(path, "Copy it again.") from None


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


def load(loader: str, name: str, trust_code: bool = False, **options: Any) -> Any:
    """`loader` is a class of transformers, such as AutoModel. It never asks a question."""
    if base := adapted_base(name):
        return _load_adapted(loader, name, base, trust_code, options)
    options |= {"trust_remote_code": trust_code}
    if "Model" in loader and not trust_code:
        # A config may name an implementation of either that is code on the hub.
        options |= {"attn_implementation": None, "experts_implementation": None}
    with _fetching(name), quiet():
        return _from_pretrained(loader, name, **options)


def _from_pretrained(loader: str, name: str, **options: Any) -> Any:
    import transformers

    loaded = getattr(transformers, loader).from_pretrained(name, **options)
    tokenizer = getattr(loaded, "tokenizer", loaded)  # a processor has one
    if loader in ("AutoTokenizer", "AutoProcessor") and hasattr(tokenizer, "get_vocab"):
        _check_tokenizer(name, tokenizer)
    return loaded


def adapted_base(name: str) -> str | None:
    """The model that a folder adapts, if it holds only an adapter, as PEFT saves one."""
    path = Path(name, "adapter_config.json")
    if not os.path.isfile(path) or Path(name, "config.json").exists():  # noqa: PTH113  (any text)
        return None
    check_files(Path(name))
    if not (base := read_json(path).get("base_model_name_or_path")):
        raise InputError(f"{path} does not name the model that it adapts.")
    return base


def _load_adapted(
    loader: str, folder: str, base: str, trust_code: bool, options: dict[str, Any]
) -> Any:
    """The base with the adapter merged in. A tokeniser saved beside the adapter comes first."""
    options = {key: value for key, value in options.items() if key != "revision"}
    saved = {"AutoTokenizer": "tokenizer_config.json", "AutoProcessor": "*processor_config.json"}
    with _fetching(folder), quiet():
        from peft import PeftModel

        if any(Path(folder).glob(saved.get(loader, "-"))):
            config = {"config": load("AutoConfig", base, trust_code)} if "Tok" in loader else {}
            return _from_pretrained(
                loader, folder, trust_remote_code=trust_code, **config, **options
            )
        loaded = load(loader, base, trust_code, **options)
        if "Model" not in loader:
            return loaded
        model, *more = loaded if isinstance(loaded, tuple) else [loaded]
        merged = PeftModel.from_pretrained(model, folder).merge_and_unload()
    return (merged, *more) if more else merged


def _check_tokenizer(name: str, tokenizer: Any) -> None:
    """Without its files, transformers makes one up that has little but the special tokens."""
    words = tokenizer.get_vocab().keys() - {*tokenizer.all_special_tokens}
    if len(words - tokenizer.get_added_vocab().keys()) < LEAST_WORDS:
        files = " or ".join(dict.fromkeys(tokenizer.vocab_files_names.values()))
        raise InputError(
            f"'{name}' has no tokeniser, so it can read and write nothing. Copy {files} beside its "
            "weights, from the model that it was made from."
        )


def trained_model(
    name: str,
    loader: str = "AutoModel",
    trust_code: bool = False,
    unused: tuple[str, ...] = (),
    **options: Any,
) -> Any:
    """In float32, and with no part left at random but those whose names start with `unused`."""
    model, loading = load(loader, name, trust_code, output_loading_info=True, **options)
    if missing := sorted(key for key in loading["missing_keys"] if not key.startswith(unused)):
        raise InputError(
            f"'{name}' has no weights for {', '.join(missing[:2])}"
            f"{f' and {len(missing) - 2} more' * (len(missing) > 2)}, which would be random. "
            "Choose a model that was saved with them."
        )
    return model.float().eval()


def untrained_model(config: Any, loader: str) -> Any:
    import transformers

    with quiet(), _without_remote_code():
        return getattr(transformers, loader).from_config(config)


def model_revision(name: str, wanted: str | None) -> str:
    """As `revision_of`. The hub is asked once, and a folder must be as it was when `wanted`."""
    if not os.path.isdir(name):  # noqa: PTH112  (any text)
        if os.path.isabs(name):  # noqa: PTH117
            raise InputError(f"The pretrained model's folder, {name}, does not exist.")
        return _commit(name, wanted)
    if wanted not in (None, found := revision_of(name)):
        raise InputError(f"The files in {name} are not those that this model was adapted from.")
    return found


@cache
def _commit(name: str, wanted: str | None) -> str:
    with _fetching(name):
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(name, "config.json", revision=wanted)).parent.name


def at_revision(name: str, revision: str) -> dict[str, Any]:
    """The further arguments of `load`."""
    return {} if Path(name).is_dir() else {"revision": revision}


def revision_of(name: str) -> str:
    """A hub model's commit, or a hash of a folder's files."""
    if (folder := Path(name)).is_dir():
        files = [file_digest(path) for path in sorted(folder.glob("[!.]*")) if path.is_file()]
        return digest([*files, revision_of(base)] if (base := adapted_base(name)) else files)
    return _commit.__wrapped__(name, None)


def weights_file(name: str) -> Path:
    with _fetching(name):
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(name, "model.safetensors"))


@contextmanager
def _fetching_dataset(name: str) -> Iterator[None]:
    with _without_telemetry():
        try:
            yield
        except Exception as error:  # those of the client's HTTP library, which varies by version
            status = getattr(getattr(error, "response", None), "status_code", None)
            cause = NOT_GIVEN if status in (401, 403, 404) else describe(error)
            raise InputError(f"Cannot get the data set '{name}' from the hub: {cause}") from None


def dataset_files(name: str, revision: str | None) -> tuple[str, list[str]]:
    """A data set's commit, and the paths of its files."""
    from huggingface_hub import HfApi

    with _fetching_dataset(name):
        info = HfApi().dataset_info(name, revision=revision, timeout=WAIT_SECONDS)
    return str(info.sha), [file.rfilename for file in info.siblings or []]


def large_dataset_file(name: str, commit: str, file: str) -> "RemoteFile":
    """Return the address of a data set's large file, with the size and hash that the hub lists."""
    from huggingface_hub import HfApi, hf_hub_url

    from mmt.support.transfer import RemoteFile

    with _fetching_dataset(name):
        info = HfApi().dataset_info(
            name, revision=commit, files_metadata=True, timeout=WAIT_SECONDS
        )
    for listed in info.siblings or []:
        if listed.rfilename == file and listed.lfs:
            url = hf_hub_url(name, file, repo_type="dataset", revision=commit)
            return RemoteFile(url, listed.lfs.size, listed.lfs.sha256)
    raise InputError(f"The hub lists no checksum for {file} in the data set '{name}'.")


def download_dataset_file(name: str, commit: str, file: str, folder: Path) -> None:
    from huggingface_hub import hf_hub_download

    with _fetching_dataset(name):
        hf_hub_download(name, file, repo_type="dataset", revision=commit, local_dir=folder)
