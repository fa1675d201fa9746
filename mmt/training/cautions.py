"""Warn of what happened in a stage of training that its final scores do not show.

A *stage* is a run of epochs with one loss, and its *history* has a row of logged numbers for each
epoch. A *gate* is the learned share of the image that a model lets in. The warnings are stored with
the run's result.
"""

from itertools import pairwise

from mmt.objectives.base import Row

# Bounds on `gate_norm_ratio`, which is the length of the gated image over that of the text.
SHUT = 1e-3
REOPENED = 1e-2


def reopened_gates(history: list[Row]) -> list[str]:
    """Return a warning for each epoch in which a gate that had shut the image out opened again.

    Validation loss can jump at such an epoch, so the run may differ from its other seeds.
    """
    gated_rows = [row for row in history if row.get("gate_norm_ratio") is not None]
    warnings = []
    for before, after in pairwise(gated_rows):
        # A gate that is shut at epoch 0 was built so, and is meant to open.
        had_shut = before["epoch"] > 0 and before["gate_norm_ratio"] < SHUT
        if had_shut and after["gate_norm_ratio"] > REOPENED:
            warnings.append(
                f"The gate had shut, and reopened in {after['stage']} epoch {after['epoch']}. "
                f"Validation NLL went from {before['valid_nll']:.3f} to {after['valid_nll']:.3f}."
            )
    return warnings
