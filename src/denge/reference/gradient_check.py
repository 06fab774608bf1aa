"""Checking a gradient by finite differences."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from denge.reference._arguments import Array, floats, non_negative, shaped

ScalarFunction = Callable[[Array], ArrayLike]


def numerical_gradient(f: ScalarFunction, x: ArrayLike, h: float = 1e-5) -> Array:
    """`(f(x + h) − f(x − h)) / 2h` for each value of `x` in turn, always in float64.

    `f` returns one number. To check a layer, use `sum(layer(x) * dY)` with a random `dY`: the plain
    sum of a normalised output is constant, and its gradient of zero proves nothing.

    Pitfall: it is wrong within `h` of a kink, such as ReLU's at 0, and for an `f` that draws a new
    dropout mask at each call.

    It calls `f` twice for each value, so it is for tests on small arrays, never for training.

    Nocedal and Wright (2006), "Numerical Optimization", section 8.1.

    >>> numerical_gradient(lambda x: np.sum(x**2), [1, -3]).round(6)
    array([ 2., -6.])
    """
    x = floats("x", x).astype(np.float64)
    if non_negative("h", h) == 0:
        raise ValueError("h must be above 0.")
    gradient = np.empty_like(x)
    for index in np.ndindex(x.shape):
        above, below = x.copy(), x.copy()
        above[index] += h
        below[index] -= h
        step = above[index] - below[index]  # not quite 2h after rounding
        gradient[index] = (shaped("f(x)", f(above), ()) - shaped("f(x)", f(below), ())) / step
    return gradient


def gradient_error(f: ScalarFunction, x: ArrayLike, gradient: ArrayLike, h: float = 1e-5) -> float:
    """How far `gradient` is from the numerical one, relative to their sizes: `‖a − b‖ / (‖a‖ + ‖b‖)`.

    Below 1e-6 is right, and above 1e-3 is a mistake, unless the true gradient is zero: then there is
    only rounding to compare with, so check at another `x`.

    >>> x = np.array([1.0, -3.0])
    >>> gradient_error(lambda x: np.sum(x**2), x, gradient=2 * x) < 1e-6
    True
    >>> round(gradient_error(lambda x: np.sum(x**2), x, gradient=x), 3)
    0.333
    """
    claimed = shaped("gradient", gradient, floats("x", x).shape)
    measured = numerical_gradient(f, x, h)
    size = np.linalg.norm(claimed) + np.linalg.norm(measured)
    return float(np.linalg.norm(claimed - measured) / size) if size else 0.0
