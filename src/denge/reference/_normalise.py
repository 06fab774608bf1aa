"""Normalising over given axes. Batch, layer, RMS and group norm differ only in which axes they pass."""

import numpy as np

from denge.reference._arguments import Array, non_negative

Axes = tuple[int, ...]


def normalise(X: Array, axes: Axes, eps: float, centre: bool = True) -> tuple[Array, Array]:
    """`(X − mean) / √(variance + ε)` over `axes`, and that denominator, both in float64."""
    X = X.astype(np.float64)
    if centre:
        X = X - X.mean(axes, keepdims=True)
        # A large mean is rounded; the second pass removes what the first left behind.
        X = X - X.mean(axes, keepdims=True)
    std = np.sqrt((X**2).mean(axes, keepdims=True) + non_negative("eps", eps))
    if (std == 0).any():
        raise ValueError("eps must be above 0 here: some values of X have no spread to divide by.")
    return X / std, std


def normalise_backward(dX_hat: Array, X_hat: Array, std: Array, axes: Axes, centre: bool = True) -> Array:
    """The gradient at `X`, which acts directly, through the variance and through the mean."""
    dX_hat = dX_hat.astype(np.float64)
    through_variance = X_hat * (dX_hat * X_hat).mean(axes, keepdims=True)
    through_mean = dX_hat.mean(axes, keepdims=True) if centre else 0
    dX: Array = (dX_hat - through_variance - through_mean) / std
    return dX


def scale_and_shift_backward(dY: Array, X_hat: Array, feature_axis: int) -> tuple[Array, Array]:
    """The gradients at γ and β in `Y = γ · X_hat + β`: sums over every place where each is used."""
    others = tuple(axis for axis in range(dY.ndim) if axis != feature_axis % dY.ndim)
    return (dY * X_hat).sum(others), dY.sum(others, dtype=np.float64)
