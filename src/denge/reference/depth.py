"""What a stack of layers does to the signal on its way up, and to the gradient on its way down."""

from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import ArrayLike

from denge.reference._arguments import ROWS, Array, Seed, batch, non_negative, whole
from denge.reference._blocks import backward_through, forward_through, hidden_block, norm_layer
from denge.reference._layers import Activation, Dense
from denge.reference.random_init import random_weights

Function = Callable[[Array], Array]


def signal_through_depth(
    X: ArrayLike,
    weights: Iterable[ArrayLike],
    activation: str | Function = "relu",
    norm: str | Function | None = None,
    *,
    norm_first: bool = True,
) -> list[Array]:
    """`X`, then the output of each layer: `a ← activation(norm(a @ W.T))`.

    `activation` is "relu", "tanh", "sigmoid", "gelu", "identity" or a function. `norm` is "batch",
    "layer", "rms" or a function; without `norm_first` it comes after the activation.

    Pitfall: each layer multiplies the scale by about the same factor, so a factor that looks
    harmless, such as 0.7, leaves 3% after ten layers. A steady scale is no proof of health either:
    a saturated tanh holds it near 1.

    This is the forward pass of training: batch norm uses the statistics of `X`.

    Glorot and Bengio (2010), "Understanding the difficulty of training deep feedforward neural networks".

    >>> signal = signal_through_depth([[1, -1]], [0.5 * np.eye(2)] * 3, "identity")
    >>> [float(a.std()) for a in signal]
    [1.0, 0.5, 0.25, 0.125]
    """

    def activate(a: Array) -> Array:
        return activation(a) if callable(activation) else Activation(activation).forward(a, training=True)

    def normalise(a: Array) -> Array:
        if norm is None:
            return a
        return norm(a) if callable(norm) else norm_layer(norm, a.shape[1]).forward(a, training=True)

    signal = [batch("X", X, ROWS).copy()]
    for W in weights:
        z = Dense(W).forward(signal[-1], training=True)
        signal.append(activate(normalise(z)) if norm_first else normalise(activate(z)))
    return signal


def gradient_through_depth(
    X: ArrayLike,
    weights: Iterable[ArrayLike],
    activation: str = "relu",
    norm: str | None = None,
    seed: Seed = 0,
) -> list[Array]:
    """The gradient at each array of `signal_through_depth`, when standard normal noise enters at the top.

    Each layer multiplies it by the activation's slope and by `W`, so it vanishes or explodes with
    the same weights as the signal does.

    >>> gradients = gradient_through_depth([[1, -1]], [0.5 * np.eye(2)] * 3, "identity")
    >>> [float(g.std() / gradients[-1].std()) for g in gradients]
    [0.125, 0.25, 0.5, 1.0]
    """
    blocks = [hidden_block(W, activation, norm) for W in weights]
    a = batch("X", X, ROWS)
    for block in blocks:
        a = forward_through(block, a, training=True)
    gradients: list[Array] = [np.random.default_rng(seed).normal(size=a.shape).astype(a.dtype)]
    for block in reversed(blocks):
        gradients.append(backward_through(block, gradients[-1]))
    return gradients[::-1]


def depth_stds(std: float, normalize: bool, depth: int = 8) -> list[float]:
    """The standard deviation after each of `depth` ReLU layers of width 64, whose weights have this `std`.

    With `normalize`, each column is standardised after the ReLU. The 256 inputs and the weights are
    always the same draw.

    >>> [round(s, 3) for s in depth_stds(0.1, False, depth=4)]
    [0.461, 0.268, 0.152, 0.089]
    >>> [round(s, 3) for s in depth_stds(0.1, True, depth=4)]
    [1.0, 1.0, 1.0, 1.0]
    """

    def standardise(a: Array) -> Array:
        standardised: Array = (a - a.mean(axis=0)) / (a.std(axis=0) + 1e-5)
        return standardised

    std, rng = non_negative("std", std), np.random.default_rng(0)
    X = rng.normal(size=(256, 64))
    weights = [random_weights((64, 64), std, seed=rng).T for _ in range(whole("depth", depth))]
    signal = signal_through_depth(X, weights, "relu", standardise if normalize else None, norm_first=False)
    return [float(a.std()) for a in signal[1:]]
