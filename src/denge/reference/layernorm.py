"""Layer normalisation."""

from numpy.typing import ArrayLike

from denge.reference._arguments import FEATURES_LAST, Array, batch, shaped
from denge.reference._normalise import normalise, normalise_backward, scale_and_shift_backward


def layernorm_forward(X: ArrayLike, gamma: ArrayLike, beta: ArrayLike, eps: float = 1e-5) -> Array:
    """`Y = γ · (X − mean) / √(variance + ε) + β`, with the mean and biased variance of each row.

    `X` is `(N, D)`, or `(N, T, D)` with one mean and variance for each token.

    Pitfall: the statistics are per row, but γ and β are still per column. A row's own level and
    scale are lost, so with very few features little is left of it.

    Training and inference are the same, and no sample sees another.

    Ba, Kiros and Hinton (2016), "Layer normalization".

    >>> layernorm_forward([[1, 2, 3], [10, 20, 30]], gamma=[1, 1, 1], beta=[0, 0, 0]).round(3)
    array([[-1.225,  0.   ,  1.225],
           [-1.225,  0.   ,  1.225]])
    """
    X = batch("X", X, FEATURES_LAST)
    X_hat, _ = normalise(X, (-1,), eps)
    return (shaped("gamma", gamma, X.shape[-1:]) * X_hat + shaped("beta", beta, X.shape[-1:])).astype(X.dtype)


def layernorm_backward(
    dY: ArrayLike, X: ArrayLike, gamma: ArrayLike, eps: float = 1e-5
) -> tuple[Array, Array, Array]:
    """The gradients at `X`, γ and β, given the gradient `dY` at the output of `layernorm_forward`.

    >>> dX, dgamma, dbeta = layernorm_backward([[1, 0, 0]], [[1, 2, 3]], gamma=[1, 1, 1])
    >>> dX.round(3)
    array([[ 0.204, -0.408,  0.204]])
    """
    X = batch("X", X, FEATURES_LAST)
    dY = shaped("dY", dY, X.shape)
    X_hat, std = normalise(X, (-1,), eps)
    dX = normalise_backward(dY * shaped("gamma", gamma, X.shape[-1:]), X_hat, std, (-1,))
    dgamma, dbeta = scale_and_shift_backward(dY, X_hat, feature_axis=-1)
    return dX.astype(X.dtype), dgamma.astype(X.dtype), dbeta.astype(X.dtype)
