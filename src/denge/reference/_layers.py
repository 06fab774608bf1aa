"""What a layer is, and the two plain ones that the methods are wrapped around."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from denge.reference._arguments import ROWS, Array, batch, one_of, shaped


class Layer:
    """`forward` remembers its input. `backward` fills `grads` and returns the gradient at that input."""

    def __init__(self, **params: Array) -> None:
        self.params = params
        self.grads: dict[str, Array] = {}
        self._input: Array | None = None

    def forward(self, X: ArrayLike, training: bool) -> Array:
        raise NotImplementedError

    def backward(self, dY: ArrayLike) -> Array:
        raise NotImplementedError

    def _last_input(self) -> Array:
        if self._input is None:
            raise ValueError("backward needs the input of a forward pass. Call forward first.")
        return self._input


class Dense(Layer):
    """`Y = X @ W.T + b`."""

    def __init__(self, W: ArrayLike) -> None:
        W = batch("each of weights", W, {2: "(outputs, inputs)"}).copy()
        super().__init__(W=W, b=np.zeros(len(W), W.dtype))

    def forward(self, X: ArrayLike, training: bool) -> Array:
        self._input = X = batch("X", X, ROWS)
        W = self.params["W"]
        if X.shape[1] != W.shape[1]:
            raise ValueError(
                f"weights must have shape (outputs, {X.shape[1]}) for this input, got {W.shape}."
            )
        return (X @ W.T + self.params["b"]).astype(X.dtype, copy=False)

    def backward(self, dY: ArrayLike) -> Array:
        X, W = self._last_input(), self.params["W"]
        dY = shaped("dY", dY, (len(X), len(W)))
        self.grads = {"W": dY.T @ X, "b": dY.sum(axis=0)}
        return (dY @ W).astype(X.dtype, copy=False)


def _sigmoid(x: Array) -> Array:
    # The same function as 1 / (1 + exp(−x)), without its overflow.
    y: Array = 0.5 * (1 + np.tanh(x / 2))
    return y


def _gelu_gate(x: Array) -> Array:
    return _sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))


def _gelu_slope(x: Array) -> Array:
    gate = _gelu_gate(x)
    slope: Array = gate + x * gate * (1 - gate) * math.sqrt(8 / math.pi) * (1 + 3 * 0.044715 * x**2)
    return slope


# Each activation, and its slope. GELU is the tanh approximation, as NumPy has no erf.
ACTIVATIONS: dict[str, tuple[Callable[[Array], Array], Callable[[Array], Array]]] = {
    "relu": (lambda x: np.maximum(x, 0), lambda x: (x > 0).astype(x.dtype)),
    "tanh": (np.tanh, lambda x: 1 - np.tanh(x) ** 2),
    "sigmoid": (_sigmoid, lambda x: _sigmoid(x) * (1 - _sigmoid(x))),
    "gelu": (lambda x: x * _gelu_gate(x), _gelu_slope),
    "identity": (np.copy, np.ones_like),
}


class Activation(Layer):
    def __init__(self, name: str) -> None:
        super().__init__()
        self._function, self._slope = ACTIVATIONS[one_of("activation", name, ACTIVATIONS)]

    def forward(self, X: ArrayLike, training: bool) -> Array:
        self._input = batch("X", X, ROWS)
        return self._function(self._input)

    def backward(self, dY: ArrayLike) -> Array:
        X = self._last_input()
        return shaped("dY", dY, X.shape) * self._slope(X)
