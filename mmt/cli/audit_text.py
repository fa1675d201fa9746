"""An audit's verdict on the terminal."""

import textwrap
from collections.abc import Sequence
from typing import Any

from mmt.scoring.audit import PROVES, Verdict
from mmt.support.console import columns

Shown = tuple[dict[str, Any], str]  # with --json, and without


def comparison_rows(verdict: Verdict) -> list[list[str]]:
    """A header, and a row for each rival and metric."""
    rows = [["against", "metric", "right images", "rival", "difference", "interval", ""]]
    for rival, by_metric in verdict.comparisons.items():
        for metric, row in by_metric.items():
            digits = verdict.digits[metric]
            gap, low, high = (f"{each:+.{digits}f}" for each in (row.difference, row.low, row.high))
            scores = [f"{each:.{digits}f}" for each in (row.a, row.b)]
            rows.append([rival, metric, *scores, gap, f"[{low}, {high}]", row.verdict])
    return rows


def verdict_text(verdict: Verdict, warnings: Sequence[str] = ()) -> str:
    lines = [f"Verdict: {verdict.sentence}.", *(f"Warning: {warning}" for warning in warnings)]
    table = columns(comparison_rows(verdict))
    return "\n\n".join([table, "\n".join(lines), textwrap.fill(PROVES, 100)])


def contrastive_result(
    accuracy: float, low: float, high: float, sentences: int, judged_by: str
) -> Shown:
    found = {"accuracy": accuracy, "sentences": sentences, "low": low, "high": high}
    return found | {"judged_by": judged_by}, (
        f"Contrastive accuracy, by {judged_by}: {accuracy:.1f}% of {sentences:,} sentences, "
        f"95% interval [{low:.1f}, {high:.1f}]. A system that ignores the image scores 50."
    )
