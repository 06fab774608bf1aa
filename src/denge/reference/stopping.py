"""Early stopping."""

import copy
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

from denge.reference._arguments import whole

Weights = TypeVar("Weights")


@dataclass(frozen=True)
class BestEpoch(Generic[Weights]):
    """The epoch with the lowest validation loss, and the one at which training stopped. Both count from 1."""

    epoch: int
    loss: float
    weights: Weights
    stopped_at: int


def early_stopping(epochs: Iterable[tuple[float, Weights]], patience: int) -> BestEpoch[Weights]:
    """Train until `patience` epochs in a row bring no lower validation loss, and return the best one.

    `epochs` yields `(validation loss, weights)`. Write it as a generator that trains one epoch at a
    time: it is not resumed after the stop.

    Pitfall: training changes weights in place, so the best ones must be copied, as they are here.
    Validation loss is noisy, and a patience of 1 stops at its first bump.

    For inference, use the best epoch's weights, not the last one's.

    Prechelt (1998), "Early stopping - but when?".

    >>> early_stopping(zip([0.9, 0.5, 0.6, 0.4, 0.5, 0.7, 0.1], "abcdefg"), patience=2)
    BestEpoch(epoch=4, loss=0.4, weights='d', stopped_at=6)
    """
    patience = whole("patience", patience)
    best_epoch, best_loss = 0, math.inf
    for epoch, (loss, weights) in enumerate(epochs, start=1):
        if loss < best_loss:  # never true of NaN, so a diverged epoch cannot be the best
            best_epoch, best_loss, best_weights = epoch, float(loss), copy.deepcopy(weights)
        elif epoch - best_epoch >= patience:
            break
    if not best_epoch:
        raise ValueError("epochs must yield a finite validation loss. If training diverged, lower its rate.")
    return BestEpoch(best_epoch, best_loss, best_weights, stopped_at=epoch)
