"""The L1 penalty."""

import numpy as np
from numpy.typing import ArrayLike

from denge.reference._arguments import Array, floats, non_negative


def l1_penalty(W: ArrayLike, lam: float) -> tuple[float, Array]:
    """The penalty `λ · Σ|W|` to add to the loss, and its gradient `λ · sign(W)`, taken as 0 at 0.

    Every weight is pulled equally hard, however small, so those that do little end at zero.

    Pitfall: plain gradient steps hop across zero instead of landing on it. Expect tiny weights, and
    prune them by a threshold.

    It belongs to training only. Leave it out of a validation loss.

    Tibshirani (1996), "Regression shrinkage and selection via the lasso".

    >>> l1_penalty([3, -4, 0], lam=0.5)
    (3.5, array([ 0.5, -0.5,  0. ]))
    """
    W, lam = floats("W", W), non_negative("lam", lam)
    return lam * float(np.abs(W).sum(dtype=np.float64)), lam * np.sign(W)
