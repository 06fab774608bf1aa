"""Orthogonal initialisation."""

import math
from collections.abc import Sequence

import numpy as np

from denge.reference._arguments import Array, Seed, non_negative, weight_shape


def orthogonal_weights(shape: Sequence[int], gain: float = 1.0, seed: Seed = 0) -> Array:
    """A random rotation times `gain`: `W @ W.T = gain² · I`, or `W.T @ W` if `W` is tall.

    A square one multiplies the length of every input by exactly `gain`, where random weights do so
    only on average. A convolution's kernel is flattened into its input axis.

    Pitfall: the activation still needs making up for. Use `gain=√2` with ReLU.

    Initialisation happens once, before training; it plays no part in inference.

    Saxe, McClelland and Ganguli (2014), "Exact solutions to the nonlinear dynamics of learning in
    deep linear neural networks".

    >>> W = orthogonal_weights((2, 2))
    >>> print(np.linalg.norm(W @ [3, 4]).round(9))
    5.0
    """
    shape = weight_shape(shape)
    rows, columns = shape[0], math.prod(shape[1:])
    Q, R = np.linalg.qr(np.random.default_rng(seed).normal(size=(max(rows, columns), min(rows, columns))))
    Q = Q * np.sign(np.diag(R))  # QR favours some signs; this makes every rotation equally likely
    W: Array = non_negative("gain", gain) * (Q if rows >= columns else Q.T).reshape(shape)
    return W
