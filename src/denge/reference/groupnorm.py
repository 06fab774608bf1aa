"""Group normalisation."""

from numpy.typing import ArrayLike

from denge.reference._arguments import CHANNELS, Array, batch, per_channel, shaped, whole
from denge.reference._normalise import normalise, normalise_backward, scale_and_shift_backward


def groupnorm_forward(
    X: ArrayLike, gamma: ArrayLike, beta: ArrayLike, groups: int, eps: float = 1e-5
) -> Array:
    """`Y = γ · (X − mean) / √(variance + ε) + β`, with statistics for each sample and group of channels.

    `X` is `(N, C)` or `(N, C, H, W)`. One group normalises the whole sample, as layer norm does;
    `C` groups give instance norm.

    Pitfall: a group of a single value gives β whatever it holds.

    Training and inference are the same, and no sample sees another, so any batch size works.

    Wu and He (2018), "Group normalization".

    >>> groupnorm_forward([[1, 3, 10, 50]], gamma=[1] * 4, beta=[0] * 4, groups=2).round(3)
    array([[-1.,  1., -1.,  1.]])
    """
    X = batch("X", X, CHANNELS)
    X_hat = normalise(_grouped(X, groups), (-1,), eps)[0].reshape(X.shape)
    return (per_channel("gamma", gamma, X) * X_hat + per_channel("beta", beta, X)).astype(X.dtype)


def groupnorm_backward(
    dY: ArrayLike, X: ArrayLike, gamma: ArrayLike, groups: int, eps: float = 1e-5
) -> tuple[Array, Array, Array]:
    """The gradients at `X`, γ and β, given the gradient `dY` at the output of `groupnorm_forward`.

    >>> dX, dgamma, dbeta = groupnorm_backward([[1, 0, 0]], [[1, 2, 3]], gamma=[1, 1, 1], groups=1)
    >>> dX.round(3)
    array([[ 0.204, -0.408,  0.204]])
    """
    X = batch("X", X, CHANNELS)
    dY = shaped("dY", dY, X.shape)
    X_hat, std = normalise(_grouped(X, groups), (-1,), eps)
    dX = normalise_backward(_grouped(dY * per_channel("gamma", gamma, X), groups), X_hat, std, (-1,))
    dgamma, dbeta = scale_and_shift_backward(dY, X_hat.reshape(X.shape), feature_axis=1)
    return dX.reshape(X.shape).astype(X.dtype), dgamma.astype(X.dtype), dbeta.astype(X.dtype)


def _grouped(X: Array, groups: int) -> Array:
    if X.shape[1] % whole("groups", groups):
        raise ValueError(f"groups must divide the {X.shape[1]} channels of X, got {groups}.")
    return X.reshape(len(X), groups, -1)
