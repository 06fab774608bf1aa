"""Root-mean-square normalisation."""

from numpy.typing import ArrayLike

from denge.reference._arguments import FEATURES_LAST, Array, batch, shaped
from denge.reference._normalise import normalise, normalise_backward, scale_and_shift_backward


def rmsnorm_forward(X: ArrayLike, gamma: ArrayLike, eps: float = 1e-5) -> Array:
    """`Y = γ · X / √(mean(X²) + ε)` for each row: layer norm without the centring, and without β.

    `X` is `(N, D)` or `(N, T, D)`.

    Pitfall: an offset is not removed. A row with a large mean comes out nearly constant.

    Training and inference are the same, and no sample sees another.

    Zhang and Sennrich (2019), "Root mean square layer normalization".

    >>> rmsnorm_forward([[1, 7], [10, 70]], gamma=[1, 1]).round(3)
    array([[0.2, 1.4],
           [0.2, 1.4]])
    """
    X = batch("X", X, FEATURES_LAST)
    X_hat, _ = normalise(X, (-1,), eps, centre=False)
    return (shaped("gamma", gamma, X.shape[-1:]) * X_hat).astype(X.dtype)


def rmsnorm_backward(dY: ArrayLike, X: ArrayLike, gamma: ArrayLike, eps: float = 1e-5) -> tuple[Array, Array]:
    """The gradients at `X` and γ, given the gradient `dY` at the output of `rmsnorm_forward`.

    >>> dX, dgamma = rmsnorm_backward([[1, 0]], [[1, 7]], gamma=[1, 1])
    >>> dX.round(3)
    array([[ 0.196, -0.028]])
    """
    X = batch("X", X, FEATURES_LAST)
    dY = shaped("dY", dY, X.shape)
    X_hat, rms = normalise(X, (-1,), eps, centre=False)
    dX = normalise_backward(dY * shaped("gamma", gamma, X.shape[-1:]), X_hat, rms, (-1,), centre=False)
    dgamma, _ = scale_and_shift_backward(dY, X_hat, feature_axis=-1)
    return dX.astype(X.dtype), dgamma.astype(X.dtype)
