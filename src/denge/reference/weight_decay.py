"""Weight decay."""

from numpy.typing import ArrayLike

from denge.reference._arguments import Array, floats, non_negative, shaped


def weight_decay_step(W: ArrayLike, gradient: ArrayLike, lr: float, lam: float) -> Array:
    """The next weights: `(1 − lr · λ) · W − lr · gradient`. They shrink, and then take the usual step.

    Under plain SGD this is the L2 penalty, rearranged: `W − lr · (gradient + λW)`.

    Pitfall: under Adam the two differ. Adam divides each weight's gradient by its recent size, and a
    penalty's `λW` is divided with it, so weights with large gradients are hardly held back. AdamW
    shrinks them all alike: it is this step, with Adam's direction as `gradient`.

    It belongs to training only.

    Loshchilov and Hutter (2019), "Decoupled weight decay regularization".

    >>> weight_decay_step([5.0], gradient=[0.0], lr=0.1, lam=0.1)
    array([4.95])
    """
    W, lr, lam = floats("W", W), non_negative("lr", lr), non_negative("lam", lam)
    return ((1 - lr * lam) * W - lr * shaped("gradient", gradient, W.shape)).astype(W.dtype)
