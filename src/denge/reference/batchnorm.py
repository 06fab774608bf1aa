"""Batch normalisation."""

import numpy as np
from numpy.typing import ArrayLike

from denge.reference._arguments import (
    CHANNELS,
    Array,
    batch,
    fraction,
    non_negative,
    per_channel,
    shaped,
    whole,
)
from denge.reference._layers import Layer
from denge.reference._normalise import Axes, normalise, normalise_backward, scale_and_shift_backward


def batchnorm_forward(X: ArrayLike, gamma: ArrayLike, beta: ArrayLike, eps: float = 1e-5) -> Array:
    """`Y = γ · (X − mean) / √(variance + ε) + β`, with the mean and biased variance of each column.

    `X` is `(N, C)`, or `(N, C, H, W)` with one mean and variance for each channel.

    Pitfall: a sample's output depends on the rest of its batch. Small batches give noisy statistics,
    and a single row gives β whatever it holds. A bias added just before is subtracted again.

    This is the training pass. Inference uses running statistics instead: see `BatchNorm`.

    Ioffe and Szegedy (2015), "Batch normalization: accelerating deep network training by reducing
    internal covariate shift".

    >>> batchnorm_forward([[1, 10], [2, 20], [3, 60]], gamma=[2, 1], beta=[0, 5]).round(3)
    array([[-2.449,  4.074],
           [ 0.   ,  4.537],
           [ 2.449,  6.389]])
    """
    X = batch("X", X, CHANNELS)
    X_hat, _ = normalise(X, _all_but_channels(X), eps)
    return (per_channel("gamma", gamma, X) * X_hat + per_channel("beta", beta, X)).astype(X.dtype)


def batchnorm_backward(
    dY: ArrayLike, X: ArrayLike, gamma: ArrayLike, eps: float = 1e-5
) -> tuple[Array, Array, Array]:
    """The gradients at `X`, γ and β, given the gradient `dY` at the output of `batchnorm_forward`.

    >>> dX, dgamma, dbeta = batchnorm_backward([[1], [0], [0]], [[1], [2], [3]], gamma=[1])
    >>> dX.ravel().round(3), dgamma.round(3), dbeta
    (array([ 0.204, -0.408,  0.204]), array([-1.225]), array([1.]))
    """
    X = batch("X", X, CHANNELS)
    dY = shaped("dY", dY, X.shape)
    X_hat, std = normalise(X, _all_but_channels(X), eps)
    dX = normalise_backward(dY * per_channel("gamma", gamma, X), X_hat, std, _all_but_channels(X))
    dgamma, dbeta = scale_and_shift_backward(dY, X_hat, feature_axis=1)
    return dX.astype(X.dtype), dgamma.astype(X.dtype), dbeta.astype(X.dtype)


class BatchNorm(Layer):
    """Batch norm as a layer, which keeps `running = momentum · running + (1 − momentum) · batch`.

    `momentum` weighs the old value, so 0.9 here is PyTorch's `momentum=0.1`. PyTorch also stores the
    unbiased variance, N / (N − 1) times the one stored here.

    Pitfall: the statistics start at mean 0 and variance 1, and are wrong until enough batches have passed.

    In training, the layer normalises by the batch and updates `running_mean` and `running_var`. In
    evaluation it normalises by those, so each sample's output is its own. γ and β are in `params`.

    >>> layer = BatchNorm(2)
    >>> for _ in range(50):
    ...     _ = layer.forward([[1, 10], [2, 20], [3, 60]], training=True)
    >>> layer.running_mean.round(2), layer.forward([[2.5, 30]], training=False).round(3)
    (array([ 1.99, 29.85]), array([[0.624, 0.007]]))
    """

    def __init__(self, features: int, momentum: float = 0.9, eps: float = 1e-5) -> None:
        super().__init__(gamma=np.ones(whole("features", features)), beta=np.zeros(features))
        self.momentum = fraction("momentum", momentum)
        self.eps = non_negative("eps", eps)
        self.running_mean: Array = np.zeros(features)
        self.running_var: Array = np.ones(features)
        self._training = True

    def forward(self, X: ArrayLike, training: bool) -> Array:
        X = batch("X", X, CHANNELS)
        if X.shape[1] != len(self.running_mean):
            raise ValueError(f"X must have {len(self.running_mean)} channels, got shape {X.shape}.")
        gamma, beta = self.params["gamma"], self.params["beta"]
        if training:
            Y = batchnorm_forward(X, gamma, beta, self.eps)
            axes, old = _all_but_channels(X), self.momentum
            self.running_mean = old * self.running_mean + (1 - old) * X.mean(axes, dtype=np.float64)
            self.running_var = old * self.running_var + (1 - old) * X.var(axes, dtype=np.float64)
        else:
            X_hat, _ = self._by_running_statistics(X)
            Y = (per_channel("gamma", gamma, X) * X_hat + per_channel("beta", beta, X)).astype(X.dtype)
        self._input, self._training = X, training
        return Y

    def backward(self, dY: ArrayLike) -> Array:
        """The gradient at the last input. Those at γ and β are left in `grads`."""
        X, gamma = self._last_input(), self.params["gamma"]
        dY = shaped("dY", dY, X.shape)
        if self._training:
            dX, dgamma, dbeta = batchnorm_backward(dY, X, gamma, self.eps)
        else:
            X_hat, std = self._by_running_statistics(X)
            dX = dY * per_channel("gamma", gamma, X) / std
            dgamma, dbeta = scale_and_shift_backward(dY, X_hat, feature_axis=1)
        self.grads = {"gamma": dgamma.astype(X.dtype), "beta": dbeta.astype(X.dtype)}
        return dX.astype(X.dtype)

    def _by_running_statistics(self, X: Array) -> tuple[Array, Array]:
        std = np.sqrt(per_channel("running_var", self.running_var, X) + self.eps)
        return (X - per_channel("running_mean", self.running_mean, X)) / std, std


def _all_but_channels(X: Array) -> Axes:
    return (0, *range(2, X.ndim))
