"""Zero and constant initialisation: the one that cannot work."""

from collections.abc import Sequence

import numpy as np

from denge.reference._arguments import Array, shaped, weight_shape


def constant_weights(shape: Sequence[int], value: float = 0.0) -> Array:
    """Every weight the same: `W[i, j] = value`.

    Pitfall: hidden units with equal weights in and out compute the same output, receive the same
    gradient and take the same step. They stay copies of each other, so the layer is worth one unit.
    A constant is right for biases, because random weights already tell the units apart.

    Initialisation happens once, before training; it plays no part in inference.

    Rumelhart, Hinton and Williams (1986), "Learning representations by back-propagating errors".

    >>> from denge.reference import Network
    >>> network = Network([constant_weights((3, 2), 0.5), [[1, 1, 1], [0, 0, 0]]], "tanh")
    >>> losses = [network.step([[1, 2], [2, -1]], [0, 1], lr=0.5) for _ in range(20)]
    >>> network.weights[0].round(2)  # the weights have moved, all three rows together
    array([[-0.02,  0.91],
           [-0.02,  0.91],
           [-0.02,  0.91]])
    """
    return np.full(weight_shape(shape), shaped("value", value, ()), dtype=np.float64)
