"""The rule that gives a verdict from a system's comparisons with its rivals."""

from collections.abc import Collection, Mapping

from mmt.scoring.significance import Comparison

LEAST_BLEU = 1  # below this, a system has not learned to translate


def gain_of(rows: Mapping[str, Comparison], baselines: Collection[str]) -> str:
    """To beat every rival is one claim, so it needs no correction. A bound on any one does."""
    if any(rows[label].gains[2] < 0 for label in baselines if label in rows):
        return "loses"
    if all(row.gains[1] > 0 for row in rows.values()):
        return "gains"
    return "no_gain" if any(row.gains[2] < row.margin for row in rows.values()) else "inconclusive"
