"""The rule that gives a verdict from a system's comparisons with its rivals, and its words."""

import math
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


def gain_figures(row: Comparison, unit: str, digits: int) -> str:
    """A gain with its interval. Where lower is better, a fall counts as a gain."""
    gain, least, most = (f"{each:+.{digits}f}" for each in row.gains)
    return f"{gain} {unit if row.higher_is_better else f'in lower {unit}'} [{least}, {most}]"


def gain_words(
    rows: Mapping[str, Comparison], baselines: Collection[str], unit: str, digits: int
) -> str:
    gain, shown = gain_of(rows, baselines), {k: gain_figures(rows[k], unit, digits) for k in rows}
    closest = min(rows, key=lambda label: rows[label].gains[1])
    tightest = min(rows, key=lambda label: rows[label].gains[2])
    if gain == "gains":
        return f"gains from it: {shown[closest]} over its closest rival, {closest}"
    if gain == "loses":
        label = min(rows.keys() & baselines, key=lambda label: (rows[label].gains[2], label))
        return f"loses to {label}: {shown[label]}"
    if gain == "no_gain":
        bound = math.ceil(rows[tightest].gains[2] * 10**digits) / 10**digits
        return (
            f"no gain that matters: over {tightest} it is at most {bound:+.{digits}f} {unit}, "
            f"and the margin is {rows[tightest].margin:g}"
        )
    beaten = [label for label, row in rows.items() if row.verdict == "better"]
    start = f"it beats {listed(beaten)}, but " if beaten else ""
    return f"inconclusive: {start}against {closest} it has {shown[closest]}"


def listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
