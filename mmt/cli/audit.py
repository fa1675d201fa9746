"""`mmt audit`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from mmt.cli.options import (
    METRIC_NAMES,
    AsIs,
    Extract,
    ExtractRef,
    Lowercase,
    Normalize,
    Photos,
    Source,
    TrustCode,
)
from mmt.data.readers.download import check_data
from mmt.errors import InputError
from mmt.support import command_line
from mmt.trial.spelling import check_spelling

Files = list[Path] | None
# The options of each way to call it, besides those that all take.
LIVE = {"system", "data", "settings", "photos", "prompt", "trust_code", "dry_run", "rerun"}
LIVE |= {"out", "device", "limit", "reuse", "extract", "as_is"}
EXTRACTING = {"extract", "extract_ref", "as_is"}
WRITING = {"write_wrong", "image_list", "features", "shuffles"}
RUNS = {"right", "wrong", "text_only", "image_list"}
FILES = RUNS | EXTRACTING | {"ref", "language", "lowercase", "normalize", "source"}
SCORES = RUNS | {"scores", "lower_is_better", "margin", "out"}
JUDGING = {"metric", "margin", "out"}
CONTRASTIVE = EXTRACTING | {"ref", "right", "incorrect"}
FLAGS = {"system": "SYSTEM", "settings": "--set", "photos": "--images"}


def audit(
    context: Context,
    system: Annotated[
        str | None,
        Argument(metavar="[SYSTEM]", help="A model's folder, hf:NAME, FILE.py or a chat server."),
    ] = None,
    data: command_line.Data = None,
    photos: Photos = None,
    prompt: Annotated[str | None, Option(help="For a chat model. It must hold {source}.")] = None,
    limit: Annotated[
        int | None, Option(min=2, metavar="N", help="Only the first N sentences of each set.")
    ] = None,
    settings: command_line.Settings = None,
    out: command_line.Out = command_line.RESULTS,
    dry_run: Annotated[bool, Option("--dry-run", help="Only count the calls.")] = False,
    rerun: Annotated[bool, Option("--rerun", help="Set its stored answers aside.")] = False,
    reuse: Annotated[
        bool, Option("--reuse", help="Let its stored answers stand, and repeat no call.")
    ] = False,
    trust_code: TrustCode = False,
    device: command_line.Device = "auto",
    ref: Annotated[Files, Option(metavar="REF...", help="In place of SYSTEM: references.")] = None,
    right: Annotated[Files, Option(metavar="HYP...", help="Each run's, right images.")] = None,
    wrong: Annotated[Files, Option(metavar="HYP...", help="Its shuffles, run after run.")] = None,
    text_only: Annotated[Files, Option(metavar="HYP...", help="A text-only model's runs.")] = None,
    scores: Annotated[bool, Option("--scores", help="The files hold sentences' scores.")] = False,
    lower_is_better: Annotated[bool, Option("--lower-is-better", help="With --scores.")] = False,
    incorrect: Annotated[Path | None, Option(help="A contrastive set's wrong references.")] = None,
    image_list: Annotated[Path | None, Option(help="Names each line's image.")] = None,
    language: command_line.Language = None,
    lowercase: Lowercase = False,
    normalize: Normalize = True,
    source: Source = None,
    extract: Extract = None,
    extract_ref: ExtractRef = None,
    as_is: AsIs = False,
    write_wrong: Annotated[
        Path | None, Option(metavar="DIR", help="Only derange --image-list or --features, to here.")
    ] = None,
    features: Annotated[Path | None, Option(help="A .npy file with a row for each line.")] = None,
    shuffles: Annotated[int | None, Option(min=1, max=100, help="To write. Default: 3.")] = None,
    metric: Annotated[str | None, Option(help=f"{METRIC_NAMES}. Default: bleu.")] = None,
    margin: Annotated[float | None, Option(min=0, help="The least gain that matters.")] = None,
    as_json: command_line.Json = False,
) -> None:
    """Does a system use its images, and gain from them? Runs it, or reads its outputs."""
    sources = {name: context.get_parameter_source(name) for name in context.params}
    given = {name for name, origin in sources.items() if origin and origin.name == "COMMANDLINE"}
    given -= {"as_json"}

    if system:
        _only(given, LIVE | JUDGING, "SYSTEM")
        check_data(data)
        keys = command_line.parse_settings(settings) | {"audit": system}
        check_spelling(keys.items())
        from mmt.cli.audit_live import audit_live

        more = {"audit_photos": photos, "audit_prompt": prompt, "audit_limit": limit}
        more["audit_extract"] = extract
        keys |= {key: str(value) for key, value in more.items() if value is not None}
        if trust_code:
            keys["trust_code"] = "true"
        if as_is:
            keys["audit_as_is"] = "true"
        if_changed = command_line.if_changed(rerun, reuse)
        rerun = not dry_run and command_line.reruns_now(rerun, out)
        found, text = audit_live(
            keys, data, out, device, dry_run, rerun, if_changed, metric, margin
        )
    elif write_wrong:
        from mmt.auditing.files import write_deranged

        _only(given, WRITING, "--write-wrong")
        written = list(map(str, write_deranged(write_wrong, image_list, features, shuffles or 3)))
        found, text = {"files": written}, "\n".join(written)
    elif incorrect and ref and right:
        from mmt.auditing.files import contrastive_accuracy
        from mmt.cli.audit_report import contrastive_text
        from mmt.scoring.output_files import FileOptions

        _only(given, CONTRASTIVE, "--incorrect")
        options = FileOptions(extract=extract, extract_ref=extract_ref, as_is=as_is)
        found = contrastive_accuracy(ref, incorrect, right, options)
        text = contrastive_text(found)
    elif right and wrong:
        from mmt.auditing.files import audit_scores, audit_translations
        from mmt.cli.audit_report import report_on_files
        from mmt.scoring.output_files import FileOptions
        from mmt.scoring.scored_files import ScoredFiles, Sides, check_distinct, metric_named

        check_distinct({"--right": right, "--wrong": wrong, "--text-only": text_only or []})
        paths = [side for side in (right, wrong, text_only) if side]
        if scores:
            _only(given, SCORES, "--scores")
            sides = Sides.of_scores(paths, lower_is_better, margin)
            judged = audit_scores(sides, image_list)
        else:
            _only(given, FILES | JUDGING, "translations")
            if not ref:
                raise InputError("Translations need --ref. For sentences' scores, add --scores.")
            chosen, outputs = metric_named(metric or "bleu"), [p for side in paths for p in side]
            options = FileOptions(language, lowercase, normalize, extract, extract_ref, as_is)
            files = ScoredFiles.read(ref, outputs, source, [chosen], options)
            sides = Sides.of_translations(paths, files, chosen, margin)
            judged = audit_translations(sides, files.pair, image_list)
        found, text = report_on_files(judged, sides, paths, out)
    else:
        raise InputError("Name a SYSTEM to run, or give its outputs as --right and --wrong.")
    print(json.dumps(found, indent=1) if as_json else text)


def _only(given: set[str], allowed: set[str], beside: str) -> None:
    if others := sorted(given - allowed):
        flag = FLAGS.get(others[0], f"--{others[0].replace('_', '-')}")
        raise InputError(f"{flag} cannot be used with {beside}.")
