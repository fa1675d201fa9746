"""An audit's verdict on the terminal."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np

from mmt.scoring.audit import PROVES, Verdict
from mmt.scoring.contrastive import accuracy_interval
from mmt.support.console import columns

Shown = tuple[dict[str, Any], str]  # with --json, and without


def verdict_text(verdict: Verdict, warnings: Sequence[str] = ()) -> str:
    rows = [["against", "metric", "right images", "rival", "difference", "interval", ""]]
    for rival, by_metric in verdict.comparisons.items():
        for metric, row in by_metric.items():
            digits = verdict.digits[metric]
            gap, low, high = (f"{each:+.{digits}f}" for each in (row.difference, row.low, row.high))
            scores = [f"{each:.{digits}f}" for each in (row.a, row.b)]
            rows.append([rival, metric, *scores, gap, f"[{low}, {high}]", row.verdict])
    sentence = f"Verdict: {verdict.sentence}.{_below(warnings)}"
    return "\n\n".join([columns(rows), sentence, textwrap.fill(PROVES, 100)])


def contrastive_result(
    hits: np.ndarray, pairs: Sequence[str], judged_by: str, warnings: list[str]
) -> Shown:
    accuracy, low, high = accuracy_interval(hits, pairs)
    found = {"accuracy": accuracy, "sentences": hits.shape[1], "low": low, "high": high}
    return found | {"judged_by": judged_by, "warnings": warnings}, (
        f"Contrastive accuracy, by {judged_by}: {accuracy:.1f}% of {hits.shape[1]:,} sentences, "
        f"95% interval [{low:.1f}, {high:.1f}]. A system that ignores the image scores 50."
        + _below(warnings)
    )


def _below(warnings: Sequence[str]) -> str:
    return "".join(f"\nWarning: {warning}" for warning in warnings)
