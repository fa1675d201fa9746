"""What happened in a stage that its final scores do not show."""

from itertools import pairwise

from mmt.objectives.base import Row

SHUT, REOPENED = 1e-3, 1e-2  # the gated image's length over the text's


def reopened_gates(history: list[Row]) -> list[str]:
    rows = [row for row in history if row.get("gate_norm_ratio") is not None]
    return [
        f"The gate had shut, and reopened in {row['stage']} epoch {row['epoch']}. Validation NLL "
        f"went from {before['valid_nll']:.3f} to {row['valid_nll']:.3f}."
        for before, row in pairwise(rows)
        if before["epoch"]
        and before["gate_norm_ratio"] < SHUT
        and row["gate_norm_ratio"] > REOPENED
    ]
