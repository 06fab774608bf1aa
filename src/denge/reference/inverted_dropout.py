"""Inverted dropout."""

import numpy as np
from numpy.typing import ArrayLike

from denge.reference._arguments import Array, Seed, floats, fraction, shaped
from denge.reference._layers import Layer


def dropout(x: ArrayLike, p: float, training: bool, seed: int = 0) -> Array:
    """Set each value to 0 with probability `p`, and divide the rest by `1 − p` to keep the mean.

    Pitfall: `p` is the probability of dropping, not of keeping. The same seed gives the same mask,
    so a training loop needs a new one at each step: see `Dropout`.

    In inference it returns a copy of `x`. Dividing during training is what makes that correct.

    Srivastava, Hinton, Krizhevsky, Sutskever and Salakhutdinov (2014), "Dropout: a simple way to
    prevent neural networks from overfitting".

    >>> dropout([2] * 10, p=0.5, training=True)
    array([4., 0., 0., 0., 4., 4., 4., 4., 4., 4.])
    >>> dropout([2] * 10, p=0.5, training=False)
    array([2., 2., 2., 2., 2., 2., 2., 2., 2., 2.])
    """
    x, p = floats("x", x), fraction("p", p)
    if x.size == 0:
        raise ValueError(f"x must not be empty, got shape {x.shape}.")
    if not training:
        return x.copy()
    keep = np.random.default_rng(seed).random(x.shape) >= p
    return np.where(keep, x / (1 - p), 0)


def dropout_backward(dy: ArrayLike, p: float, training: bool, seed: int = 0) -> Array:
    """The gradient at `x`: `dy` under the same mask and scale. Pass the forward pass's `seed`.

    >>> dropout_backward([1] * 10, p=0.5, training=True)
    array([2., 0., 0., 0., 2., 2., 2., 2., 2., 2.])
    """
    return dropout(floats("dy", dy), p, training, seed)


class Dropout(Layer):
    """Dropout as a layer, which draws a new mask at each training step.

    >>> layer = Dropout(p=0.5)
    >>> first, second = (layer.forward(np.ones(20), training=True) for _ in range(2))
    >>> np.array_equal(first, second), np.array_equal(layer.backward(np.ones(20)), second)
    (False, True)
    """

    def __init__(self, p: float, seed: Seed = 0) -> None:
        super().__init__()
        self.p = fraction("p", p)
        self._rng = np.random.default_rng(seed)
        self._training, self._mask_seed = True, 0

    def forward(self, X: ArrayLike, training: bool) -> Array:
        self._input, self._training = floats("X", X), training
        if training:
            self._mask_seed = int(self._rng.integers(2**63))
        return dropout(self._input, self.p, training, self._mask_seed)

    def backward(self, dY: ArrayLike) -> Array:
        dY = shaped("dY", dY, self._last_input().shape)
        return dropout_backward(dY, self.p, self._training, self._mask_seed)
