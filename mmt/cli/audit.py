"""`mmt audit`: ask whether a system that was trained elsewhere uses its images.

The command has five modes, which its options choose: run a SYSTEM, judge files of translations,
judge files of scores, score files on a contrastive set, or write wrong images. *Wrong* images are
those of other sentences. A *contrastive set* has a correct and an incorrect translation of each
sentence. *Keys* are the settings that `--set` gives.

The first three modes end in a *verdict* on the system's use of images, and a report. Those come
from the package `grid`, which runs whole experiments, so this is the one module of `mmt` that
imports it. Each mode imports its code only when it runs, so that `--help` stays quick.
"""

import json
import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option

from mmt.cli.options import (
    METRIC_NAMES,
    AsIs,
    Extract,
    ExtractRef,
    HoldsScores,
    Lowercase,
    LowerIsBetter,
    Normalize,
    Photos,
    Source,
    TrustCode,
)
from mmt.data.readers.download import check_data, data_root
from mmt.errors import InputError
from mmt.support import command_line
from mmt.trial.spelling import check_spelling

if TYPE_CHECKING:
    from mmt.scoring.output_files import FileOptions

Files = list[Path] | None
Printed = tuple[dict[str, Any], str]  # what is printed with --json, and without it

# The parameters that each mode takes, besides --json.
_RUNS = {"right", "wrong", "text_only", "noise", "shuffled", "image_list"}
_EXTRACTING = {"extract", "extract_ref", "as_is"}
_TEXT_FORM = {"language", "lowercase", "normalize"}
FOR_A_SYSTEM = {
    *("system", "data", "settings", "photos", "prompt", "limit", "trust_code", "device"),
    *("dry_run", "rerun", "reuse", "extract", "as_is", "metric", "margin", "out"),
}
FOR_TRANSLATIONS = _RUNS | _EXTRACTING | _TEXT_FORM | {"ref", "source", "metric", "margin", "out"}
FOR_SCORES = _RUNS | {"scores", "lower_is_better", "margin", "out"}
FOR_A_CONTRASTIVE_SET = _EXTRACTING | {"ref", "right", "incorrect"}
FOR_WRITING = {"write_wrong", "image_list", "features", "shuffles"}

UNUSUAL_FLAGS = {"system": "SYSTEM", "settings": "--set", "photos": "--images"}  # by parameter
DEFAULT_SHUFFLES = 3


def _outputs_option(help_text: str) -> Any:
    """Declare an option for files of a system's outputs, which the help calls HYP, for hypotheses.

    It is the parameter's type, `Files`, that lets the option take several.
    """
    return Option(metavar="HYP...", help=help_text)


def audit(
    context: Context,
    system: Annotated[
        str | None,
        Argument(metavar="[SYSTEM]", help="A model's folder, hf:NAME, FILE.py or a chat server."),
    ] = None,
    data: command_line.Data = None,
    photos: Photos = None,
    prompt: Annotated[
        str | None, Option(help="What a chat model is asked. It must hold {source}.")
    ] = None,
    limit: Annotated[
        int | None, Option(min=2, metavar="N", help="Use only the first N sentences of each set.")
    ] = None,
    settings: command_line.Settings = None,
    out: command_line.Out = command_line.RESULTS,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Count the calls to SYSTEM, and make none.")
    ] = False,
    rerun: Annotated[
        bool, Option("--rerun", help="Set the stored answers aside, and ask SYSTEM again.")
    ] = False,
    reuse: Annotated[
        bool, Option("--reuse", help="Trust the stored answers, and repeat no call to check them.")
    ] = False,
    trust_code: TrustCode = False,
    device: command_line.Device = "auto",
    ref: Annotated[
        Files, Option(metavar="REF...", help="The references of the files that you bring.")
    ] = None,
    right: Annotated[
        Files, _outputs_option("Your model's outputs with the right images, a file for each seed.")
    ] = None,
    wrong: Annotated[
        Files, _outputs_option("The same models' outputs with wrong images, seed after seed.")
    ] = None,
    text_only: Annotated[
        Files, _outputs_option("The outputs of your model trained without images.")
    ] = None,
    noise: Annotated[
        Files, _outputs_option("The outputs of your model trained on noise in place of images.")
    ] = None,
    shuffled: Annotated[
        Files, _outputs_option("The outputs of your model trained on shuffled images.")
    ] = None,
    scores: HoldsScores = False,
    lower_is_better: LowerIsBetter = False,
    incorrect: Annotated[
        Path | None,
        Option(help="A contrastive set's incorrect translations. Gives the accuracy of --right."),
    ] = None,
    image_list: Annotated[
        Path | None,
        Option(help="Names each line's image. Lines that share one are not independent."),
    ] = None,
    language: command_line.Language = None,
    lowercase: Lowercase = False,
    normalize: Normalize = True,
    source: Source = None,
    extract: Extract = None,
    extract_ref: ExtractRef = None,
    as_is: AsIs = False,
    write_wrong: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            help="Write shuffled copies of --image-list or --features into this folder, and stop.",
        ),
    ] = None,
    features: Annotated[
        Path | None, Option(help="For --write-wrong: a .npy file with a row for each line.")
    ] = None,
    shuffles: Annotated[
        int | None, Option(min=1, max=100, help="How many copies --write-wrong makes. Default: 3.")
    ] = None,
    metric: Annotated[
        str | None, Option(help=f"The verdict's metric: {METRIC_NAMES}. Default: bleu.")
    ] = None,
    margin: Annotated[float | None, Option(min=0, help="The least gain that matters.")] = None,
    as_json: command_line.Json = False,
) -> None:
    """Find out whether a system uses its images. Run the SYSTEM, or judge its output files."""
    if margin is not None and not math.isfinite(margin):
        raise InputError(f"--margin must be a finite number, not {margin}.")
    by_flag = {"right": right, "wrong": wrong, "text-only": text_only}
    by_flag |= {"noise": noise, "shuffled": shuffled}
    files = {flag: paths for flag, paths in by_flag.items() if paths}

    def file_options() -> "FileOptions":
        from mmt.scoring.output_files import FileOptions

        return FileOptions(language, lowercase, normalize, extract, extract_ref, as_is)

    if system:
        _allow_only(FOR_A_SYSTEM, "SYSTEM", context)
        check_data(data)
        keys = command_line.parse_settings(settings) | {"audit": system}
        check_spelling(keys.items())
        keys |= _keys_of_flags(photos, prompt, limit, extract, trust_code, as_is)
        printed = _audit_system(keys, data, out, device, dry_run, rerun, reuse, metric, margin)
    elif write_wrong:
        _allow_only(FOR_WRITING, "--write-wrong", context)
        printed = _write_wrong(write_wrong, image_list, features, shuffles or DEFAULT_SHUFFLES)
    elif incorrect and ref and right:
        _allow_only(FOR_A_CONTRASTIVE_SET, "--incorrect", context)
        printed = _score_contrastive_set(ref, incorrect, right, file_options())
    elif not (right and (wrong or noise or shuffled)):
        raise InputError(
            "Name a SYSTEM to run, or give its outputs as --right and --wrong. With the outputs "
            "of retrained controls, as --text-only, --noise and --shuffled, --wrong is optional."
        )
    elif scores:
        _allow_only(FOR_SCORES, "--scores", context)
        printed = _judge_scores(files, image_list, lower_is_better, margin, out, context)
    else:
        _allow_only(FOR_TRANSLATIONS, "translations", context)
        if not ref:
            raise InputError("Translations need --ref. For sentences' scores, add --scores.")
        printed = _judge_translations(
            files, ref, source, image_list, metric, margin, file_options(), out, context
        )

    for_json, text = printed
    print(json.dumps(for_json, indent=1) if as_json else text)


def _typed_parameters(context: Context) -> list[str]:
    """List the parameters that stand on the command line, other than --json."""
    typed = []
    for name in context.params:
        origin = context.get_parameter_source(name)
        if origin and origin.name == "COMMANDLINE" and name != "as_json":
            typed.append(name)
    return typed


def _flag_of(parameter: str) -> str:
    """Return how the user types one of `audit`'s parameters, such as `--text-only`."""
    return UNUSUAL_FLAGS.get(parameter, f"--{parameter.replace('_', '-')}")


def _allow_only(allowed: set[str], mode: str, context: Context) -> None:
    """Refuse an option that this mode would otherwise ignore."""
    if others := sorted(set(_typed_parameters(context)) - allowed):
        raise InputError(f"{_flag_of(others[0])} cannot be used with {mode}.")


def _typed_words(context: Context) -> list[str]:
    """Return the words after `mmt audit` that repeat this command, for its report to show."""
    words = []
    for name in _typed_parameters(context):
        value = context.params[name]
        if isinstance(value, bool):
            words.append(_flag_of(name if value else f"no_{name}"))
        elif isinstance(value, list | tuple):
            words += [_flag_of(name), *map(str, value)]
        else:
            words += [_flag_of(name), str(value)]
    return words


def _keys_of_flags(
    photos: Path | None,
    prompt: str | None,
    limit: int | None,
    extract: str | None,
    trust_code: bool,
    as_is: bool,
) -> dict[str, str]:
    """Turn the flags that are short for a key of the trial into those keys."""
    values = {
        "audit_photos": photos,
        "audit_prompt": prompt,
        "audit_limit": limit,
        "audit_extract": extract,
        "trust_code": "true" if trust_code else None,
        "audit_as_is": "true" if as_is else None,
    }
    return {key: str(value) for key, value in values.items() if value is not None}


def _audit_system(
    keys: dict[str, str],
    data: Path | None,
    out: Path,
    device: str,
    dry_run: bool,
    rerun: bool,
    reuse: bool,
    metric_name: str | None,
    margin: float | None,
) -> Printed:
    """Run the system that `keys` name with right and wrong images, and return the verdict.

    With `dry_run`, only count the calls that this would take.
    """
    if_changed = command_line.if_changed(rerun, reuse)
    from grid.audit.live import LiveAudit
    from mmt.scoring.scored_files import metric_named
    from mmt.store.folders import Store

    metric = metric_named(metric_name or "bleu")
    live_audit = LiveAudit(keys, data_root(data), Store(out), device)
    if dry_run:
        return live_audit.count_calls()
    return live_audit.run(metric, margin, command_line.reruns_now(rerun, out), if_changed)


def _judge_translations(
    files: dict[str, list[Path]],
    references: list[Path],
    source: Path | None,
    image_list: Path | None,
    metric_name: str | None,
    margin: float | None,
    options: "FileOptions",
    out: Path,
    context: Context,
) -> Printed:
    """Score the user's files of translations, which are by flag, and return their verdict."""
    from mmt.auditing.output_runs import read_translation_runs
    from mmt.scoring.scored_files import metric_named
    from mmt.store.folders import Store

    metric = metric_named(metric_name or "bleu")
    runs = read_translation_runs(files, references, source, image_list, metric, margin, options)
    from grid.audit.files import audit_files

    return audit_files(runs, metric.name, references, _typed_words(context), Store(out))


def _judge_scores(
    files: dict[str, list[Path]],
    image_list: Path | None,
    lower_is_better: bool,
    margin: float | None,
    out: Path,
    context: Context,
) -> Printed:
    """Return the verdict on files that hold a score for each sentence, as `--scores` asks."""
    from mmt.auditing.output_runs import read_score_runs
    from mmt.store.folders import Store

    runs = read_score_runs(files, image_list, lower_is_better, margin)
    from grid.audit.files import audit_files

    # Ready-made scores come with no metric of ours, and with no references.
    return audit_files(runs, None, [], _typed_words(context), Store(out))


def _score_contrastive_set(
    references: list[Path], incorrect: Path, runs: list[Path], options: "FileOptions"
) -> Printed:
    """Return how often the translations in `runs` are nearer to the correct reference."""
    from mmt.auditing.contrastive_files import contrastive_accuracy, describe_accuracy

    figures = contrastive_accuracy(references, incorrect, runs, options)
    return figures, describe_accuracy(figures)


def _write_wrong(
    folder: Path, image_list: Path | None, features: Path | None, shuffles: int
) -> Printed:
    """Write shuffled copies of the images for the user to translate with, and list the files."""
    from mmt.auditing.wrong_copies import write_wrong_copies

    written = [str(path) for path in write_wrong_copies(folder, image_list, features, shuffles)]
    return {"files": written}, "\n".join(written)
