"""Loads models and data sets from a local folder or from the Hugging Face hub.

This is the one place that reaches `transformers` and the hub. So it can see to it that no telemetry
is sent, that no downloaded code runs unless the user trusts it, and that failures become plain
messages. A `loader` is the name of a class of `transformers`, such as "AutoModel". A `name` is a
folder, or a model's name on the hub. Both libraries are imported late, since that is slow.

A revision identifies the content of a model: its commit on the hub, or a hash of its folder. An
adapter, such as a LoRA, is a small set of weights that is trained on top of a base model.
"""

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
LEAST_WORDS = 10  # a real tokeniser has at least this many words in its vocabulary
MOST_LISTED_WEIGHTS = 2
# By default transformers runs kernels that it fetches, and asks a service to convert weights.
NO_REMOTE_CODE = {"USE_HUB_KERNELS": "0", "DISABLE_SAFETENSORS_CONVERSION": "true"}
# The hub answers alike for what does not exist and for what is private.
NOT_GIVEN_STATUSES = (401, 403, 404)
NOT_GIVEN = "it has no such name or revision, or wants you to log in with `hf auth login`."
# The file which shows that a folder has its own tokeniser or processor.
CONFIG_PATTERNS = {
    "AutoTokenizer": "tokenizer_config.json",
    "AutoProcessor": "*processor_config.json",
}


@contextmanager
def _without_telemetry() -> Iterator[None]:
    """Switch the hub's telemetry off during the block, unless the user has chosen otherwise."""
    from huggingface_hub import constants

    was_disabled = constants.HF_HUB_DISABLE_TELEMETRY
    if "HF_HUB_DISABLE_TELEMETRY" not in os.environ:
        constants.HF_HUB_DISABLE_TELEMETRY = True
    try:
        yield
    finally:
        constants.HF_HUB_DISABLE_TELEMETRY = was_disabled


@contextmanager
def _without_remote_code() -> Iterator[None]:
    """Set the variables of `NO_REMOTE_CODE` during the block, but for any that the user has set."""
    added = {name: value for name, value in NO_REMOTE_CODE.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)


@contextmanager
def _fetching_model(name: str) -> Iterator[None]:
    """Run a block that loads a model, without telemetry and without code from the hub.

    If the block fails, raise an InputError that names the model and the cause.
    """
    try:
        with _without_telemetry(), _without_remote_code():
            yield
    except (OSError, ValueError, ImportError, SafetensorError) as error:
        check_files(Path(name))  # a damaged file is the more useful thing to be told
        if "trust_remote_code" in str(error):
            raise InputError(
                f"'{name}' runs code of its own. Only a saved model may, with --trust-code."
            ) from None
        message = str(error).strip() or type(error).__name__
        cause = message.splitlines()[0]
        raise InputError(f"Cannot load '{name}' from a folder or from the hub: {cause}") from None


def check_files(folder: Path) -> None:
    """Refuse a saved model's folder if one of its files was cut short, and name that file."""
    for path in sorted(folder.glob("*")):
        try:
            if path.suffix == ".json":
                read_json(path)
            elif path.suffix == ".safetensors":
                safe_open(path, "np")
        except (ValueError, SafetensorError):
            raise damaged(path, "Copy it again.") from None


@contextmanager
def quiet() -> Iterator[None]:
    """Silence the messages and progress bars of `transformers` during the block."""
    from transformers import logging

    verbosity = logging.get_verbosity()
    had_progress_bars = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_progress_bars:
            logging.enable_progress_bar()


def load(loader: str, name: str, trust_code: bool = False, **options: Any) -> Any:
    """Load a model, config, tokeniser or processor, with `options` for its `from_pretrained`.

    A model that needs code of its own is refused without `trust_code`. The user is never asked,
    since a worker process has no terminal. A folder that holds only an adapter is loaded together
    with its base model.
    """
    base = adapted_base(name)
    if base:
        return _load_adapted(loader, name, base, trust_code, options)

    options["trust_remote_code"] = trust_code
    if _loads_a_model(loader) and not trust_code:
        # A config may name, for either of these, an implementation that is code on the hub.
        options["attn_implementation"] = None
        options["experts_implementation"] = None
    with _fetching_model(name), quiet():
        return _from_pretrained(loader, name, **options)


def _loads_a_model(loader: str) -> bool:
    """Say whether a loader gives a network, and not a config, a tokeniser or a processor."""
    return "Model" in loader


def _from_pretrained(loader: str, name: str, **options: Any) -> Any:
    """Call the loader's `from_pretrained`, and check any tokeniser that this gives."""
    import transformers

    loaded = getattr(transformers, loader).from_pretrained(name, **options)
    if loader in ("AutoTokenizer", "AutoProcessor"):
        tokenizer = getattr(loaded, "tokenizer", loaded)  # a processor may hold one
        if hasattr(tokenizer, "get_vocab"):
            _check_tokenizer(name, tokenizer)
    return loaded


def _check_tokenizer(name: str, tokenizer: Any) -> None:
    """Refuse a tokeniser that has hardly any words.

    Where the files of the vocabulary are missing, `transformers` raises no error. It makes up a
    tokeniser with little but the special tokens.
    """
    words = set(tokenizer.get_vocab())
    words -= set(tokenizer.all_special_tokens)
    words -= set(tokenizer.get_added_vocab())
    if len(words) < LEAST_WORDS:
        file_names = dict.fromkeys(tokenizer.vocab_files_names.values())
        raise InputError(
            f"'{name}' has no tokeniser, so it cannot read or write text. Copy "
            f"{' or '.join(file_names)} beside its weights, from the model that it was made from."
        )


def adapted_base(name: str) -> str | None:
    """Return the name of the base model, if `name` is a folder that holds only an adapter.

    Return None for a whole model or a name on the hub. An adapter that names no base is refused.
    """
    adapter_config = Path(name, "adapter_config.json")
    # `name` may be any text, and `Path.is_file` would raise an error for one that is too long.
    has_adapter = os.path.isfile(adapter_config)  # noqa: PTH113
    if not has_adapter or Path(name, "config.json").exists():
        return None
    check_files(Path(name))
    base = read_json(adapter_config).get("base_model_name_or_path")
    if not base:
        raise InputError(f"{adapter_config} does not name the model that it adapts.")
    return base


def _load_adapted(
    loader: str, folder: str, base: str, trust_code: bool, options: dict[str, Any]
) -> Any:
    """Do the work of `load` for an adapter: load from its base, and merge it into a model.

    A tokeniser or processor that was saved beside the adapter is used in place of the base's.
    """
    # Any revision is that of the adapter's folder, and means nothing for the base.
    options = {key: value for key, value in options.items() if key != "revision"}
    with _fetching_model(folder), quiet():
        from peft import PeftModel

        if loader in CONFIG_PATTERNS and any(Path(folder).glob(CONFIG_PATTERNS[loader])):
            if loader == "AutoTokenizer":  # it looks for the model's config, which the folder lacks
                options["config"] = load("AutoConfig", base, trust_code)
            return _from_pretrained(loader, folder, trust_remote_code=trust_code, **options)

        loaded = load(loader, base, trust_code, **options)
        if not _loads_a_model(loader):
            return loaded
        if isinstance(loaded, tuple):  # as the option `output_loading_info` gives it
            model, loading_info = loaded
            return PeftModel.from_pretrained(model, folder).merge_and_unload(), loading_info
        return PeftModel.from_pretrained(loaded, folder).merge_and_unload()


def trained_model(
    name: str,
    loader: str = "AutoModel",
    trust_code: bool = False,
    unused: tuple[str, ...] = (),
    **options: Any,
) -> Any:
    """Load a model in float32 for inference, and refuse one whose files lack some of its weights.

    `transformers` would silently fill the missing weights at random. Only weights whose names
    start with one of `unused` may be missing.
    """
    model, loading_info = load(loader, name, trust_code, output_loading_info=True, **options)
    missing = sorted(key for key in loading_info["missing_keys"] if not key.startswith(unused))
    if missing:
        listed = ", ".join(missing[:MOST_LISTED_WEIGHTS])
        if len(missing) > MOST_LISTED_WEIGHTS:
            listed += f" and {len(missing) - MOST_LISTED_WEIGHTS} more"
        raise InputError(
            f"'{name}' has no weights for {listed}, which would be random. "
            "Choose a model that was saved with them."
        )
    return model.float().eval()


def untrained_model(config: Any, loader: str) -> Any:
    """Build the model that a config describes, with random weights and without any download."""
    import transformers

    with quiet(), _without_remote_code():
        return getattr(transformers, loader).from_config(config)


def revision_of(name: str) -> str:
    """Return what identifies a model's present content: its commit, or a hash of its folder.

    Results are stored with this, so that they are not reused for another version of the model. For
    an adapter, the hash covers its base model too.
    """
    folder = Path(name)
    if not folder.is_dir():
        return _ask_for_commit(name, None)
    hashes = [file_digest(path) for path in sorted(folder.glob("[!.]*")) if path.is_file()]
    base = adapted_base(name)
    if base:
        hashes.append(revision_of(base))
    return digest(hashes)


def model_revision(name: str, wanted: str | None) -> str:
    """Return a model's revision as `revision_of` does, but ask the hub only once in a process.

    `wanted` is the revision that a stored model was adapted from, if any. The hub is asked for that
    one, and a folder that has changed since is refused.
    """
    # `name` may be any text, and `Path.is_dir` would raise an error for one that is too long.
    if not os.path.isdir(name):  # noqa: PTH112
        if Path(name).is_absolute():
            raise InputError(f"The pretrained model's folder, {name}, does not exist.")
        return _remembered_commit(name, wanted)
    revision = revision_of(name)
    if wanted is not None and wanted != revision:
        raise InputError(f"The files in {name} are not those that this model was adapted from.")
    return revision


def _ask_for_commit(name: str, revision: str | None) -> str:
    """Return the commit that a branch, tag or commit of a hub model stands for.

    The hub's cache files a download under its commit, so this also works offline.
    """
    with _fetching_model(name):
        from huggingface_hub import hf_hub_download

        config_path = Path(hf_hub_download(name, "config.json", revision=revision))
        return config_path.parent.name


_remembered_commit = cache(_ask_for_commit)


def at_revision(name: str, revision: str) -> dict[str, Any]:
    """Return the options that make `load` take this revision. A local folder needs none."""
    return {} if Path(name).is_dir() else {"revision": revision}


def weights_file(name: str) -> Path:
    """Download a hub model's weights alone, for a network that `transformers` does not build."""
    with _fetching_model(name):
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(name, "model.safetensors"))


@contextmanager
def _fetching_dataset(name: str) -> Iterator[None]:
    """Run a block that asks the hub about a data set, without telemetry.

    If the block fails, raise an InputError that names the data set and the cause.
    """
    with _without_telemetry():
        try:
            yield
        except Exception as error:  # those of the client's HTTP library, which varies by version
            response = getattr(error, "response", None)
            status = getattr(response, "status_code", None)
            cause = NOT_GIVEN if status in NOT_GIVEN_STATUSES else describe(error)
            raise InputError(f"Cannot get the data set '{name}' from the hub: {cause}") from None


def dataset_files(name: str, revision: str | None) -> tuple[str, list[str]]:
    """Return the commit of a data set on the hub, and the paths of its files."""
    from huggingface_hub import HfApi

    with _fetching_dataset(name):
        info = HfApi().dataset_info(name, revision=revision, timeout=WAIT_SECONDS)
    paths = [file.rfilename for file in info.siblings or []]
    return str(info.sha), paths


def large_dataset_file(name: str, commit: str, file: str) -> "RemoteFile":
    """Return the address of a data set's large file, with the size and hash that the hub lists.

    With those, `transfer.download` can resume the download and check the result.
    """
    from huggingface_hub import HfApi, hf_hub_url

    from mmt.support.transfer import RemoteFile

    with _fetching_dataset(name):
        info = HfApi().dataset_info(
            name, revision=commit, files_metadata=True, timeout=WAIT_SECONDS
        )
    for entry in info.siblings or []:
        if entry.rfilename == file and entry.lfs:  # only large files are listed with a hash
            url = hf_hub_url(name, file, repo_type="dataset", revision=commit)
            return RemoteFile(url, entry.lfs.size, entry.lfs.sha256)
    raise InputError(f"The hub lists no checksum for {file} in the data set '{name}'.")


def download_dataset_file(name: str, commit: str, file: str, folder: Path) -> None:
    """Download one file of a data set into a folder, unless it is there and up to date."""
    from huggingface_hub import hf_hub_download

    with _fetching_dataset(name):
        hf_hub_download(name, file, repo_type="dataset", revision=commit, local_dir=folder)
