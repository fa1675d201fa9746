"""`mmt score` and `mmt compare`, which score any toolkit's output files and need no torch.

In `mmt compare`, the two systems are the *sides*, and each file is one training seed of its system.
A *signature* says exactly how a score was computed.
"""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from mmt.cli.options import (
    METRIC_NAMES,
    AsIs,
    Extract,
    ExtractRef,
    HoldsScores,
    Lowercase,
    LowerIsBetter,
    Normalize,
    Source,
)
from mmt.errors import InputError
from mmt.support import command_line
from mmt.support.console import say

if TYPE_CHECKING:
    from mmt.scoring.scored_files import Sides
    from mmt.scoring.significance import Comparison


def score(
    hypotheses: Annotated[list[Path], Argument(metavar="HYP...", help="Files of translations.")],
    ref: Annotated[list[Path], Option(help="The references. Repeat it for several.")],
    metrics: Annotated[
        str, Option(help=f"Any of these, with commas between: {METRIC_NAMES}.")
    ] = "bleu,sacrebleu,chrf,ter",
    language: command_line.Language = None,
    as_json: command_line.Json = False,
    lowercase: Lowercase = False,
    normalize: Normalize = True,
    source: Source = None,
    extract: Extract = None,
    extract_ref: ExtractRef = None,
    as_is: AsIs = False,
) -> None:
    """Score any toolkit's translations. `bleu` counts the tokens as they are, as the papers do."""
    from mmt.scoring.output_files import FileOptions
    from mmt.scoring.scored_files import ScoredFiles, key_of, metric_named

    chosen = [metric_named(name) for name in metrics.split(",")]
    options = FileOptions(language, lowercase, normalize, extract, extract_ref, as_is)
    files = ScoredFiles.read(ref, hypotheses, source, chosen, options)
    by_name = {key_of(metric): metric for metric in chosen}

    for_json: list[dict[str, Any]] = []
    for output in files.outputs:
        scores = {name: files.score(metric, output) for name, metric in by_name.items()}
        if as_json:
            values = {name: score.value for name, score in scores.items()}
            signatures = {name: score.signature for name, score in scores.items()}
            notes = {"signatures": signatures, "warnings": files.warnings}
            for_json.append({"file": str(output.path), **values, **notes})
            continue
        print(output.path)
        for name, (value, signature) in scores.items():
            digits = by_name[name].kind.digits
            print(f"  {name:<10}{value:6.{digits}f}  {signature}", flush=True)
    if as_json:
        print(json.dumps(for_json, indent=1))


def compare(
    a: Annotated[list[Path], Option("--a", metavar="HYP...", help="System a, a file a seed.")],
    b: Annotated[list[Path], Option("--b", metavar="HYP...", help="System b, a file a seed.")],
    ref: Annotated[list[Path] | None, Option(metavar="REF...", help="The references.")] = None,
    scores: HoldsScores = False,
    lower_is_better: LowerIsBetter = False,
    margin: Annotated[
        float | None,
        Option(min=0, help="The least difference that matters. Default: the metric's own."),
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
    """Test whether system a is better than b, allowing for luck in both seeds and sentences."""
    from mmt.scoring.output_files import FileOptions
    from mmt.scoring.scored_files import ScoredFiles, Sides, check_distinct, metric_named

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
    _print_comparison(_compare_sides(sides, image_list, paired), sides, as_json)


def _compare_sides(sides: "Sides", image_list: Path | None, paired: bool) -> "Comparison":
    """Compare the first side's files with the second's, each file as one seed.

    Lines that share an image in `image_list` are resampled together. With `paired`, the nth files
    of the two sides belong together, so the sides must have equally many.
    """
    from mmt.scoring.bootstrap import Runs
    from mmt.scoring.significance import compare_runs

    groups = sides.groups(image_list)
    # Runs have an axis for shuffles of the images, of which each file is just one.
    runs_of_sides = [Runs(counts[:, None], sides.statistic, groups) for counts in sides.counts]
    first, second = runs_of_sides
    if paired and len(first) != len(second):
        sizes = f"{len(first)} and {len(second)}"
        raise InputError(f"--paired needs as many files on each side, not {sizes}.")
    comparison = compare_runs(first, [second], sides.scale, paired)
    if comparison is None:
        raise InputError("Most sentences are blank, so the systems cannot be compared.")
    return comparison


def _print_comparison(comparison: "Comparison", sides: "Sides", as_json: bool) -> None:
    """Print the two scores, their difference with its interval, and the verdict, or else JSON."""
    signature = "; b: ".join(dict.fromkeys(sides.signatures))  # b's only where it differs
    if as_json:
        notes = {"signature": signature, "warnings": sides.warnings}
        print(json.dumps({"metric": sides.name} | comparison.to_json() | notes, indent=1))
        return
    digits = sides.scale.digits
    print(f"{sides.name}: a {comparison.a:.{digits}f}, b {comparison.b:.{digits}f} ({signature})")
    print(f"a - b = {comparison.in_full}")
    print(f"{comparison.verdict}. {comparison.note}".rstrip())
