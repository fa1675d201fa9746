"""Decide whether a stage ends with the mean of its last epochs' weights, or with the last epoch's.

A *stage* is a run of epochs with one loss, and its *history* has a row of logged numbers for each
epoch. The mean is usually better, but not while the model is still improving fast. So the trainer
measures both on validation, and writes the mean's negative log-likelihood (NLL) into the last row
of the stage's history.
"""

from mmt.objectives.base import Row

AVERAGED_NLL = "averaged_nll"  # the name of that figure. It is None if it was not finite
TIE = 0.01  # nats a token. Within it the mean is kept, since that varies less between seeds


def keeps_average(last: Row) -> bool:
    """Say whether a stage with this last row of its history ends with the mean of its weights."""
    # A history without the figure is of a release that always kept the mean.
    averaged_nll = last.get(AVERAGED_NLL, last["valid_nll"])
    return averaged_nll is not None and averaged_nll <= last["valid_nll"] + TIE


def kept_weights(last: Row, average_last: int) -> str:
    """Say in words which weights a stage ended with, for the run's stored result."""
    epochs = min(average_last, last["epoch"])
    if epochs > 1 and keeps_average(last):
        return f"mean of the last {epochs} epochs"
    return "last epoch"
