import json
from dataclasses import asdict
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
) -> None:
    """Is system a better than b? Counts the chance in both seeds and sentences."""
    import numpy as np

    from mmt.scoring import metrics, outputs, significance

    for side in (a, b):
        if len({path.resolve() for path in side}) < len(side):
            raise InputError("One side names a file twice, which would count as two seeds.")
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
    if counts.shape[1] < 2:
        raise InputError("One sentence is too few to compare systems on.")
    first, second = (significance.resample(side, statistic) for side in np.split(counts, [len(a)]))
    margin = usual_margin if margin is None else margin
    found = significance.compare(first, second, margin, not lower_is_better)
    if as_json:
        more = {"verdict": found.verdict, "note": found.note, "signature": signature}
        print(json.dumps({"metric": metric} | asdict(found) | more, indent=1))
        return
    digits = ".4f" if scores else ".2f"
    print(
        f"{metric}: a {found.a:{digits}}, b {found.b:{digits}} ({signature})\n"
        f"a - b = {found.difference:+{digits}}, 95% interval [{found.low:+{digits}}, "
        f"{found.high:+{digits}}], p = {found.p:.2g}\n{found.verdict}. {found.note}".rstrip()
    )
