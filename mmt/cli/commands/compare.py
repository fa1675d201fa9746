import json
from pathlib import Path
from typing import Annotated, Any

from typer import Option
from typer.core import TyperCommand

from mmt.cli import options
from mmt.errors import InputError

SIDES = ("--a", "--b")


class TakingLists(TyperCommand):
    """Reads `--a x y` as `--a x --a y`, so that a shell pattern can name the seeds."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spread: list[str] = []
        for argument in args:
            if len(spread) > 1 and spread[-2] in SIDES and not argument.startswith("-"):
                spread.append(spread[-2])
            spread.append(argument)
        return super().parse_args(ctx, spread)


def compare(
    a: Annotated[list[Path], Option("--a", metavar="HYP...", help="A file for each seed.")],
    b: Annotated[list[Path], Option("--b", metavar="HYP...", help="The same, of the other.")],
    ref: Annotated[Path | None, Option(help="The references.")] = None,
    scores: Annotated[
        bool, Option("--scores", help="The files hold a score for each sentence, as COMET's do.")
    ] = False,
    lower_is_better: Annotated[bool, Option("--lower-is-better", help="With --scores.")] = False,
    margin: Annotated[
        float | None, Option(min=0, help="Of equivalence. Default: 0.5 BLEU; none for --scores.")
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
) -> None:
    """Is system a better than b? Counts the chance in both seeds and sentences."""
    import numpy as np

    from mmt.data.text import read_aligned
    from mmt.scoring import metrics, outputs, significance
    from mmt.vision.sources import image_name

    for side in (a, b):
        if len({path.resolve() for path in side}) < len(side):
            raise InputError("One side names a file twice, which would count as two seeds.")
    if paired and len(a) != len(b):
        raise InputError(f"--paired needs as many files on each side, not {len(a)} and {len(b)}.")
    if scores:
        values = outputs.read_scores(a + b)
        counts, statistic = np.stack([values, np.ones_like(values)], axis=2), metrics.mean_of
        metric, signature, usual_margin = "score", "mean of sentence scores", 0.0
    elif ref is None or lower_is_better:
        raise InputError("Translations need --ref, and --lower-is-better needs --scores.")
    else:
        references, translations = outputs.read_translations(ref, a + b)
        language = (language or outputs.language_of(ref, references)).lower()
        counts = np.array([metrics.bleu_counts(t, references, language) for t in translations])
        metric, statistic, usual_margin = "bleu", metrics.bleu_of, significance.MARGINS["bleu"]
        signature = metrics.bleu(translations[0], references, language).signature
    images = list(map(image_name, read_aligned([image_list])[0])) if image_list else None
    if images and len(images) != counts.shape[1]:
        raise InputError(f"{image_list} has {len(images)} lines, for {counts.shape[1]} sentences.")
    if counts.shape[1] < 2 or (images and len(set(images)) < 2):
        raise InputError("One sentence, or one image, is too few to compare systems on.")
    sides = np.split(counts, [len(a)])
    first, second = (significance.resample(side, statistic, images) for side in sides)
    margin = usual_margin if margin is None else margin
    found = significance.compare(first, second, margin, not lower_is_better, paired)
    if as_json:
        print(json.dumps({"metric": metric} | found.to_json() | {"signature": signature}, indent=1))
        return
    digits = ".4f" if scores else ".2f"
    print(
        f"{metric}: a {found.a:{digits}}, b {found.b:{digits}} ({signature})\n"
        f"a - b = {found.difference:+{digits}}, 95% interval [{found.low:+{digits}}, "
        f"{found.high:+{digits}}], p = {found.p:.2g}\n{found.verdict}. {found.note}".rstrip()
    )
