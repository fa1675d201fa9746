import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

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


def score(
    hypotheses: Annotated[list[Path], Argument(metavar="HYP...", help="Translations.")],
    ref: Annotated[list[Path], Option(help="The references. Repeat it for several.")],
    metrics: Annotated[str, Option(help=f"Of {METRIC_NAMES}.")] = "bleu,sacrebleu,chrf,ter",
    language: options.Language = None,
    as_json: options.Json = False,
    lowercase: Lowercase = False,
    normalize: Normalize = True,
    source: Source = None,
) -> None:
    """Score any toolkit's translations. `bleu` is the papers': on the tokens as they are."""
    chosen = list(map(metric_named, metrics.split(",")))
    scoring = Scoring.read(ref, hypotheses, source, chosen, language, lowercase, normalize)
    results: list[dict[str, Any]] = []
    for output in scoring.outputs:
        scores = {key_of(metric): scoring.score(metric, output) for metric in chosen}
        signatures = {name: each.signature for name, each in scores.items()}
        values = {name: each.value for name, each in scores.items()}
        notes = {"signatures": signatures, "warnings": scoring.warnings}
        results.append({"file": str(output.path), **values, **notes})
        if not as_json:
            digits = {key_of(metric): metric.kind.digits for metric in chosen}
            rows = (f"  {n:<10}{s.value:6.{digits[n]}f}  {s.signature}" for n, s in scores.items())
            print(output.path, *rows, sep="\n", flush=True)
    if as_json:
        print(json.dumps(results, indent=1))
