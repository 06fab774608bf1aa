"""Ridge regression: a polynomial fit under the L2 penalty, solved exactly."""

import numpy as np
from numpy.typing import ArrayLike

from denge.reference._arguments import Array, batch, non_negative, shaped, whole


def fit_ridge(x: ArrayLike, y: ArrayLike, degree: int, lam: float) -> Array:
    """The `w` that solves `(AᵀA + λI) w = Aᵀy`, where `A = vander(x, degree + 1)`.

    It minimises `‖Aw − y‖² + λ‖w‖²`. The highest power comes first, and the intercept is penalised too.

    Pitfall: forming `AᵀA` squares the problem's sensitivity to rounding. The same `w` comes from
    least squares on `A` with the rows `√λ · I` appended, which is what runs here.

    The penalty acts only on the fit. To predict, use `numpy.polyval(w, x)`.

    Hoerl and Kennard (1970), "Ridge regression: biased estimation for nonorthogonal problems".

    >>> fit_ridge([-1, 0, 1], [-1, 1, 3], degree=1, lam=0).round(3)
    array([2., 1.])
    >>> fit_ridge([-1, 0, 1], [-1, 1, 3], degree=1, lam=2).round(3)
    array([1. , 0.6])
    """
    x = batch("x", x, {1: "(N,)"})
    y = shaped("y", y, x.shape)
    terms = whole("degree", degree, least=0) + 1
    A = np.vstack([np.vander(x.astype(np.float64), terms), np.sqrt(non_negative("lam", lam)) * np.eye(terms)])
    if not (np.isfinite(A).all() and np.isfinite(y).all()):
        raise ValueError(f"y, x and the powers of x up to {degree} must be finite.")
    # Powers of x differ so much in size that the solver would take the small ones for rounding error.
    sizes = np.abs(A).max(axis=0)
    sizes[sizes == 0] = 1
    w: Array = np.linalg.lstsq(A / sizes, np.concatenate([y, np.zeros(terms)]))[0] / sizes
    return w.astype(np.result_type(x, y))
