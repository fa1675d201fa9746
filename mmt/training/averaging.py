"""Whether a stage ends with the mean of its last epochs' weights, or with the last epoch's."""

from mmt.objectives.base import Row

AVERAGED_NLL = "averaged_nll"  # on validation, in the last row of a stage's history
TIE = 0.01  # nats a token. Within it the mean is kept, since it varies less between seeds


def keeps_average(last: Row) -> bool:
    """A history that has no such figure is of a release that always kept the mean."""
    averaged = last.get(AVERAGED_NLL, last["valid_nll"])
    return averaged is not None and averaged <= last["valid_nll"] + TIE


def kept_weights(last: Row, average_last: int) -> str:
    """In words, for a trial's result."""
    epochs = min(average_last, last["epoch"])
    is_mean = epochs > 1 and keeps_average(last)
    return f"mean of the last {epochs} epochs" if is_mean else "last epoch"
