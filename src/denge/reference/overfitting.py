"""The overfitting experiment: polynomials through a few noisy points, judged on points they never saw."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from denge.reference._arguments import Array, Seed, batch, shaped
from denge.reference.ridge import fit_ridge

POWERS_OF_TEN = (1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0, 10.0)


@dataclass(frozen=True)
class Split:
    x_train: Array
    y_train: Array
    x_val: Array
    y_val: Array


@dataclass(frozen=True)
class PolynomialFit:
    lam: float
    weights: Array
    train_mse: float
    val_mse: float


def noisy_sine(seed: Seed = 1) -> Split:
    """12 training and 100 validation points of `y = sin(3x) + N(0, 0.2²)`, with `x` in (−1, 1)."""
    rng = np.random.default_rng(seed)
    x_train, x_val = np.sort(rng.uniform(-1, 1, 12)), np.sort(rng.uniform(-1, 1, 100))
    y_train, y_val = (np.sin(3 * x) + rng.normal(0, 0.2, len(x)) for x in (x_train, x_val))
    return Split(x_train, y_train, x_val, y_val)


def fit_polynomial(data: Split, degree: int, lam: float = 0.0) -> PolynomialFit:
    """`fit_ridge` on the training points, with `mean((prediction − y)²)` on both sets.

    Pitfall: at λ = 0 the training error never rises with the degree, so it cannot choose one. Both
    errors high is underfitting; a low training error with a high validation error is overfitting.

    The validation points stand in for inference: the fit never sees them.

    Bishop (2006), "Pattern Recognition and Machine Learning", section 1.1.

    >>> for degree in (1, 3, 9):
    ...     fit = fit_polynomial(noisy_sine(), degree)
    ...     print(f"degree {degree}: training {fit.train_mse:.3f}, validation {fit.val_mse:.3f}")
    degree 1: training 0.230, validation 0.270
    degree 3: training 0.022, validation 0.049
    degree 9: training 0.004, validation 2.862
    """
    x_val = batch("x_val", data.x_val, {1: "(N,)"})
    y_val = shaped("y_val", data.y_val, x_val.shape)
    weights = fit_ridge(data.x_train, data.y_train, degree, lam)

    def mse(x: Array, y: Array) -> float:
        return float(np.mean((np.polyval(weights, x) - y) ** 2))

    return PolynomialFit(float(lam), weights, mse(data.x_train, data.y_train), mse(x_val, y_val))


def choose_lambda(data: Split, degree: int, candidates: Iterable[float] = POWERS_OF_TEN) -> PolynomialFit:
    """The fit with the lowest validation error among the `candidates` for λ.

    Pitfall: that error can have several dips, so try the whole range. The winner's error is a little
    optimistic, since it was chosen for being low; report one from a third, untouched set.

    >>> best = choose_lambda(noisy_sine(), degree=9)
    >>> best.lam, round(best.val_mse, 3)
    (0.1, 0.098)
    """
    fits = [fit_polynomial(data, degree, lam) for lam in candidates]
    if not fits:
        raise ValueError("candidates must hold at least one value of λ.")
    return min(fits, key=lambda fit: fit.val_mse)
