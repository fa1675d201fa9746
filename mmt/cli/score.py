"""`mmt score` and `mmt compare`."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from mmt.cli.options import METRIC_NAMES, AsIs, Extract, ExtractRef, Lowercase, Normalize, Source
from mmt.errors import InputError
from mmt.support import command_line
from mmt.support.console import say


def score(
    hypotheses: Annotated[list[Path], Argument(metavar="HYP...", help="Translations.")],
    ref: Annotated[list[Path], Option(help="The references. Repeat it for several.")],
    metrics: Annotated[str, Option(help=f"Of {METRIC_NAMES}.")] = "bleu,sacrebleu,chrf,ter",
    language: command_line.Language = None,
    as_json: command_line.Json = False,
    lowercase: Lowercase = False,
    normalize: Normalize = True,
    source: Source = None,
    extract: Extract = None,
    extract_ref: ExtractRef = None,
    as_is: AsIs = False,
) -> None:
    """Score any toolkit's translations. `bleu` is the papers': on the tokens as they are."""
    from mmt.scoring.output_files import FileOptions
    from mmt.scoring.scored_files import ScoredFiles, key_of, metric_named

    chosen = list(map(metric_named, metrics.split(",")))
    options = FileOptions(language, lowercase, normalize, extract, extract_ref, as_is)
    scoring = ScoredFiles.read(ref, hypotheses, source, chosen, options)
    results: list[dict[str, Any]] = []
    for output in scoring.outputs:
        scores = {key_of(metric): scoring.score(metric, output) for metric in chosen}
        signatures = {name: score.signature for name, score in scores.items()}
        values = {name: score.value for name, score in scores.items()}
        notes = {"signatures": signatures, "warnings": scoring.warnings}
        results.append({"file": str(output.path), **values, **notes})
        if not as_json:
            digits = {key_of(metric): metric.kind.digits for metric in chosen}
            rows = (f"  {n:<10}{s.value:6.{digits[n]}f}  {s.signature}" for n, s in scores.items())
            print(output.path, *rows, sep="\n", flush=True)
    if as_json:
        print(json.dumps(results, indent=1))


def compare(
    a: Annotated[list[Path], Option("--a", metavar="HYP...", help="A file for each seed.")],
    b: Annotated[list[Path], Option("--b", metavar="HYP...", help="The same, of the other.")],
    ref: Annotated[list[Path] | None, Option(metavar="REF...", help="The references.")] = None,
    scores: Annotated[
        bool, Option("--scores", help="The files hold a score for each sentence, as COMET's do.")
    ] = False,
    lower_is_better: Annotated[bool, Option("--lower-is-better", help="With --scores.")] = False,
    margin: Annotated[
        float | None,
        Option(min=0, help="Of equivalence. Default: the metric's; none for --scores."),
    ] = None,
    language: command_line.Language = None,
    as_json: command_line.Json = False,
    paired: Annotated[
        bool, Option("--paired", help="The nth file of a and of b share part of their training.")
    ] = False,
    image_list: Annotated[
        Path | None,
        Option(help="Names each line's image. Lines that share one are not independent."),
    ] = None,
    metric: Annotated[str | None, Option(help=f"{METRIC_NAMES}. Default: bleu.")] = None,
    lowercase: Lowercase = False,
    normalize: Normalize = True,
    source: Source = None,
    extract: Extract = None,
    extract_ref: ExtractRef = None,
    as_is: AsIs = False,
) -> None:
    """Is system a better than b? Counts the chance in both seeds and sentences."""
    from mmt.scoring.bootstrap import Runs
    from mmt.scoring.output_files import FileOptions
    from mmt.scoring.scored_files import ScoredFiles, Sides, check_distinct, metric_named
    from mmt.scoring.significance import compare_runs

    check_distinct({"--a": a, "--b": b})
    if scores:
        if metric or lowercase or source or extract or extract_ref:
            raise InputError("--metric, --lowercase, --source and --extract need translations.")
        if ref or language:
            say("--ref and --language have no effect beside --scores.")
        sides = Sides.of_scores([a, b], lower_is_better, margin)
    elif not ref or lower_is_better:
        raise InputError("Translations need --ref, and --lower-is-better needs --scores.")
    else:
        chosen = metric_named(metric or "bleu")
        options = FileOptions(language, lowercase, normalize, extract, extract_ref, as_is)
        files = ScoredFiles.read(ref, a + b, source, [chosen], options)
        sides = Sides.of_translations([a, b], files, chosen, margin)
    groups = sides.groups(image_list)
    first, second = (Runs(counts[:, None], sides.statistic, groups) for counts in sides.counts)
    if paired and len(first) != len(second):
        sizes = f"{len(first)} and {len(second)}"
        raise InputError(f"--paired needs as many files on each side, not {sizes}.")
    if (found := compare_runs(first, [second], sides.scale, paired)) is None:
        raise InputError("Most sentences are blank, so the systems cannot be compared.")
    signature, digits = "; b: ".join(dict.fromkeys(sides.signatures)), sides.scale.digits
    if as_json:
        notes = {"signature": signature, "warnings": sides.warnings}
        print(json.dumps({"metric": sides.name} | found.to_json() | notes, indent=1))
        return
    print(f"{sides.name}: a {found.a:.{digits}f}, b {found.b:.{digits}f} ({signature})")
    print(f"a - b = {found.in_full}\n{found.verdict}. {found.note}".rstrip())
