import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from mmt.cli import options
from mmt.errors import unknown


def score(
    hypotheses: Annotated[list[Path], Argument(metavar="HYP...", help="Translations.")],
    ref: Annotated[Path, Option(help="The references.")],
    metrics: Annotated[str, Option(help="Of these and meteor.")] = "bleu,sacrebleu,chrf,ter",
    language: options.Language = None,
    as_json: options.Json = False,
) -> None:
    """Score any toolkit's translations. `bleu` is the papers': on the tokens as they are."""
    from mmt.scoring.metrics import METRICS
    from mmt.scoring.outputs import language_of, read_translations

    names = [name.strip().lower() for name in metrics.split(",")]
    for name in set(names) - METRICS.keys():
        raise unknown("metric", name, METRICS)
    references, outputs = read_translations(ref, hypotheses)
    language = (language or language_of(ref, references)).lower()
    results: list[dict[str, Any]] = []
    for path, lines in zip(hypotheses, outputs, strict=True):
        scores = {name: METRICS[name](lines, references, language) for name in names}
        signatures = {name: each.signature for name, each in scores.items()}
        values = {name: each.value for name, each in scores.items()}
        results.append({"file": str(path), **values, "signatures": signatures})
        if not as_json:
            rows = (f"  {name:<10}{s.value:6.2f}  {s.signature}" for name, s in scores.items())
            print(path, *rows, sep="\n", flush=True)
    if as_json:
        print(json.dumps(results, indent=1))
