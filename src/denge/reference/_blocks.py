"""The hidden block (dense, norm, activation) that the network and the depth experiments both stack."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from denge.reference._arguments import ROWS, Array, batch, one_of
from denge.reference._layers import Activation, Dense, Layer
from denge.reference.batchnorm import BatchNorm
from denge.reference.layernorm import layernorm_backward, layernorm_forward
from denge.reference.rmsnorm import rmsnorm_backward, rmsnorm_forward


class LayerNorm(Layer):
    def __init__(self, features: int) -> None:
        super().__init__(gamma=np.ones(features), beta=np.zeros(features))

    def forward(self, X: ArrayLike, training: bool) -> Array:
        self._input = batch("X", X, ROWS)
        return layernorm_forward(self._input, self.params["gamma"], self.params["beta"])

    def backward(self, dY: ArrayLike) -> Array:
        dX, dgamma, dbeta = layernorm_backward(dY, self._last_input(), self.params["gamma"])
        self.grads = {"gamma": dgamma, "beta": dbeta}
        return dX


class RMSNorm(Layer):
    def __init__(self, features: int) -> None:
        super().__init__(gamma=np.ones(features))

    def forward(self, X: ArrayLike, training: bool) -> Array:
        self._input = batch("X", X, ROWS)
        return rmsnorm_forward(self._input, self.params["gamma"])

    def backward(self, dY: ArrayLike) -> Array:
        dX, dgamma = rmsnorm_backward(dY, self._last_input(), self.params["gamma"])
        self.grads = {"gamma": dgamma}
        return dX


NORMS: dict[str, Callable[[int], Layer]] = {"batch": BatchNorm, "layer": LayerNorm, "rms": RMSNorm}


def norm_layer(name: str, features: int) -> Layer:
    return NORMS[one_of("norm", name, NORMS)](features)


def hidden_block(W: ArrayLike, activation: str, norm: str | None) -> list[Layer]:
    dense = Dense(W)
    norms = [] if norm is None else [norm_layer(norm, len(dense.params["W"]))]
    return [dense, *norms, Activation(activation)]


def forward_through(layers: list[Layer], X: Array, training: bool) -> Array:
    for layer in layers:
        X = layer.forward(X, training)
    return X


def backward_through(layers: list[Layer], gradient: Array) -> Array:
    for layer in reversed(layers):
        gradient = layer.backward(gradient)
    return gradient
