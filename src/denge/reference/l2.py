"""The L2 penalty."""

import numpy as np
from numpy.typing import ArrayLike

from denge.reference._arguments import Array, floats, non_negative


def l2_penalty(W: ArrayLike, lam: float) -> tuple[float, Array]:
    """The penalty `½ · λ · ΣW²` to add to the loss, and its gradient `λ · W`.

    Large weights are pulled towards zero hardest, which favours smooth functions.

    Pitfall: without the ½ the gradient is `2λW`, twice PyTorch's `weight_decay=λ`. Biases, and a
    norm's γ and β, are usually left out.

    It belongs to training only. Leave it out of a validation loss.

    Krogh and Hertz (1991), "A simple weight decay can improve generalization".

    >>> penalty, gradient = l2_penalty([[3, -4], [0, 12]], lam=0.1)
    >>> round(penalty, 2), gradient
    (8.45, array([[ 0.3, -0.4],
           [ 0. ,  1.2]]))
    """
    W, lam = floats("W", W), non_negative("lam", lam)
    return 0.5 * lam * float(np.square(W, dtype=np.float64).sum()), lam * W
