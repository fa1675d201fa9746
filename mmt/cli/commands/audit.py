import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from mmt.cli import options
from mmt.cli.images import Photos, TrustCode
from mmt.cli.scoring import METRIC_NAMES, Lowercase, Normalize, Source
from mmt.errors import InputError

Files = list[Path] | None
# The options of each way to call it, besides those that all take.
LIVE = {"system", "data", "settings", "photos", "prompt", "trust_code", "dry_run", "rerun"}
LIVE |= {"out", "device", "limit"}
WRITING = {"write_wrong", "image_list", "features", "shuffles"}
FILES = {"ref", "right", "wrong", "text_only", "scores", "lower_is_better", "image_list"}
FILES |= {"language", "lowercase", "normalize", "source"}
JUDGING = {"metric", "margin", "out"}
CONTRASTIVE = {"ref", "right", "incorrect"}
FLAGS = {"system": "SYSTEM", "settings": "--set", "photos": "--images"}


def audit(
    context: Context,
    system: Annotated[
        str | None,
        Argument(metavar="[SYSTEM]", help="A model's folder, hf:NAME, FILE.py or a chat server."),
    ] = None,
    data: options.Data = None,
    photos: Photos = None,
    prompt: Annotated[str | None, Option(help="For a chat model. It must hold {source}.")] = None,
    limit: Annotated[
        int | None, Option(min=2, metavar="N", help="Only the first N sentences of each set.")
    ] = None,
    settings: options.Settings = None,
    out: options.Out = options.RESULTS,
    dry_run: Annotated[bool, Option("--dry-run", help="Only count the calls.")] = False,
    rerun: Annotated[bool, Option("--rerun", help="Set its stored answers aside.")] = False,
    trust_code: TrustCode = False,
    device: options.Device = "auto",
    ref: Annotated[Files, Option(metavar="REF...", help="In place of SYSTEM: references.")] = None,
    right: Annotated[Files, Option(metavar="HYP...", help="Each run's, right images.")] = None,
    wrong: Annotated[Files, Option(metavar="HYP...", help="Its shuffles, run after run.")] = None,
    text_only: Annotated[Files, Option(metavar="HYP...", help="A text-only model's runs.")] = None,
    scores: Annotated[bool, Option("--scores", help="The files hold sentences' scores.")] = False,
    lower_is_better: Annotated[bool, Option("--lower-is-better", help="With --scores.")] = False,
    incorrect: Annotated[Path | None, Option(help="A contrastive set's wrong references.")] = None,
    image_list: Annotated[Path | None, Option(help="Names each line's image.")] = None,
    language: options.Language = None,
    lowercase: Lowercase = False,
    normalize: Normalize = True,
    source: Source = None,
    write_wrong: Annotated[
        Path | None, Option(metavar="DIR", help="Only derange --image-list or --features, to here.")
    ] = None,
    features: Annotated[Path | None, Option(help="A .npy file with a row for each line.")] = None,
    shuffles: Annotated[int | None, Option(min=1, max=100, help="To write. Default: 3.")] = None,
    metric: Annotated[str | None, Option(help=f"{METRIC_NAMES}. Default: bleu.")] = None,
    margin: Annotated[float | None, Option(min=0, help="The least gain that matters.")] = None,
    as_json: options.Json = False,
) -> None:
    """Does a system use its images, and gain from them? Runs it, or reads its outputs."""
    sources = {name: context.get_parameter_source(name) for name in context.params}
    given = {name for name, each in sources.items() if each and each.name == "COMMANDLINE"}
    given -= {"as_json"}

    if system:
        from mmt.cli.audit_live import audit_live

        _only(given, LIVE | JUDGING, "SYSTEM")
        keys = options.parse_settings(settings) | {"audit": system}
        more: dict[str, object] = {
            "audit_photos": photos,
            "audit_prompt": prompt,
            "trust_code": trust_code or None,
        }
        more |= {"audit_limit": limit}
        keys |= {key: str(value) for key, value in more.items() if value is not None}
        rerun = not dry_run and options.reruns_now(rerun, out)
        found, text = audit_live(keys, data, out, device, dry_run, rerun, metric, margin)
    elif write_wrong:
        from mmt.cli.audit_files import write_deranged

        _only(given, WRITING, "--write-wrong")
        found, text = write_deranged(write_wrong, image_list, features, shuffles or 3)
    elif incorrect and ref and right:
        from mmt.cli.audit_files import contrastive_files

        _only(given, CONTRASTIVE, "--incorrect")
        found, text = contrastive_files(ref, incorrect, right)
    elif right and wrong:
        from mmt.cli import audit_files

        sides = [right, wrong, text_only or []]
        if scores:
            kinds = {"right", "wrong", "text_only", "scores", "lower_is_better", "image_list"}
            _only(given, kinds | {"margin", "out"}, "--scores")
            measured = audit_files.of_scores(sides, lower_is_better, margin)
        else:
            _only(given, (FILES | JUDGING) - {"lower_is_better"}, "translations")
            form = language, lowercase, normalize
            measured = audit_files.of_translations(sides, ref, metric, margin, source, *form)
        found, text = audit_files.judged(*measured, image_list, sides, out)
    else:
        raise InputError("Name a SYSTEM to run, or give its outputs as --right and --wrong.")
    print(json.dumps(found, indent=1) if as_json else text)


def _only(given: set[str], allowed: set[str], beside: str) -> None:
    for name in sorted(given - allowed):
        flag = FLAGS.get(name, f"--{name.replace('_', '-')}")
        raise InputError(f"{flag} cannot be used with {beside}.")
