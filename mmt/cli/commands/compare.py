import json
from pathlib import Path
from typing import Annotated, Any

from typer import Option
from typer.core import TyperCommand

from mmt.cli import options
from mmt.cli.scoring import (
    METRIC_NAMES,
    Lowercase,
    Normalize,
    Scoring,
    Source,
    key_of,
    metric_named,
)
from mmt.errors import InputError
from mmt.support.console import say, track

SIDES = ("--a", "--b")
LISTS = (*SIDES, "--ref", "--right", "--wrong", "--text-only")


class TakingLists(TyperCommand):
    """Reads `--a x y` as `--a x --a y`, so that a shell pattern can name the seeds."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spread: list[str] = []
        for argument in args:
            if len(spread) > 1 and spread[-2] in LISTS and not argument.startswith("-"):
                spread.append(spread[-2])
            spread.append(argument)
        return super().parse_args(ctx, spread)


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
    language: options.Language = None,
    as_json: options.Json = False,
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
) -> None:
    """Is system a better than b? Counts the chance in both seeds and sentences."""
    import numpy as np

    from mmt.data.image_names import image_name
    from mmt.data.text import read_aligned
    from mmt.scoring import metrics, outputs, significance

    for side in (a, b):
        if len({path.resolve() for path in side}) < len(side):
            raise InputError("One side names a file twice, which would count as two seeds.")
    warnings: list[str] = []
    if scores:
        if metric or lowercase or source:
            raise InputError("--metric, --lowercase and --source need translations.")
        if ref or language:
            say("--ref and --language have no effect beside --scores.")
        first_side, second_side = (outputs.read_scores(side, lower_is_better) for side in (a, b))
        if (sizes := (first_side.shape[1], second_side.shape[1]))[0] != sizes[1]:
            raise InputError(f"Line counts differ: {a[0]} has {sizes[0]}, {b[0]} has {sizes[1]}.")
        values, seeds = np.concatenate([first_side, second_side]), len(first_side)
        counts, statistic = np.stack([values, np.ones_like(values)], axis=2), metrics.mean_of
        name, signature, usual_margin, digits = "score", "mean of sentence scores", 0.0, ".4f"
    elif not ref or lower_is_better:
        raise InputError("Translations need --ref, and --lower-is-better needs --scores.")
    else:
        chosen = metric_named(metric or "bleu")
        scoring = Scoring.read(ref, a + b, source, [chosen], language, lowercase, normalize)
        counts = np.array(
            [scoring.counts(chosen, each) for each in track(scoring.outputs, "Scoring")]
        )
        name, statistic, usual_margin = key_of(chosen), chosen.kind.of, chosen.kind.margin
        lower_is_better, seeds = not chosen.kind.higher_is_better, len(a)
        warnings = scoring.warnings
        signatures = (scoring.signature(chosen, scoring.outputs[n]) for n in (0, seeds))
        signature, digits = "; b: ".join(dict.fromkeys(signatures)), f".{chosen.kind.digits}f"
    if paired and 2 * seeds != len(counts):
        raise InputError(
            f"--paired needs as many files on each side, not {seeds} and {len(counts) - seeds}."
        )
    images = list(map(image_name, read_aligned([image_list])[0])) if image_list else None
    if images and len(images) != counts.shape[1]:
        raise InputError(f"{image_list} has {len(images)} lines, for {counts.shape[1]} sentences.")
    if counts.shape[1] < 2 or (images and len(set(images)) < 2):
        raise InputError("One sentence, or one image, is too few to compare systems on.")
    sides = np.split(counts, [seeds])
    first, second = (significance.resample(side, statistic, images) for side in sides)
    margin = usual_margin if margin is None else margin
    found = significance.compare(first, second, margin, not lower_is_better, paired)
    if as_json:
        notes = {"signature": signature, "warnings": warnings}
        print(json.dumps({"metric": name} | found.to_json() | notes, indent=1))
        return
    print(
        f"{name}: a {found.a:{digits}}, b {found.b:{digits}} ({signature})\n"
        f"a - b = {found.difference:+{digits}}, 95% interval [{found.low:+{digits}}, "
        f"{found.high:+{digits}}], p = {found.p:.2g}\n{found.verdict}. {found.note}".rstrip()
    )
