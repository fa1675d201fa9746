"""Contrastive accuracy from another toolkit's translations, for `mmt audit --incorrect`.

On a contrastive set such as CoMMuTE, each sentence has a correct translation and an incorrect one.
An output counts as right if it is nearer to the correct one.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mmt.errors import InputError
from mmt.scoring.contrastive import accuracy_interval, hits_by_outputs
from mmt.scoring.output_files import FileOptions, read_outputs


def contrastive_accuracy(
    references: list[Path], incorrect_file: Path, runs: list[Path], options: FileOptions
) -> dict[str, Any]:
    """Return the accuracy of the files of translations in `runs`, with its 95% interval.

    `references` holds the one file of correct translations. The dict is what `--json` prints.
    """
    if len(references) > 1:
        raise InputError("A contrastive set has one file of right translations: give one --ref.")
    files = read_outputs(references, [incorrect_file, *runs], options)
    correct = files.references
    incorrect = files.systems[0].lines
    outputs = [output.lines for output in files.systems[1:]]
    hits = np.array([hits_by_outputs(lines, correct, incorrect) for lines in outputs])

    # The two lines of a pair are not independent. They have the same two translations, swapped.
    pairs = ["\n".join(sorted(both)) for both in zip(correct, incorrect, strict=True)]
    accuracy, low, high = accuracy_interval(hits, pairs)
    return {
        "accuracy": accuracy,
        "sentences": len(pairs),
        "low": low,
        "high": high,
        "judged_by": "translations",
        "warnings": files.warnings,
    }


def describe_accuracy(figures: Mapping[str, Any]) -> str:
    """Put a dict like that of `contrastive_accuracy` into a sentence, for `mmt audit` to print."""
    return (
        "Contrastive accuracy, by {judged_by}: {accuracy:.1f}% of {sentences:,} sentences, 95% "
        "interval [{low:.1f}, {high:.1f}]. A system that ignores the image scores 50."
    ).format_map(figures)
