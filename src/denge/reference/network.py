"""A small classifier in which the methods work together."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from denge.reference._arguments import ROWS, Array, Seed, batch, fraction, non_negative, shaped, whole
from denge.reference._blocks import backward_through, forward_through, hidden_block
from denge.reference._layers import Dense, Layer
from denge.reference.inverted_dropout import Dropout
from denge.reference.l2 import l2_penalty
from denge.reference.stopping import early_stopping

Labels = NDArray[np.integer[Any]]


@dataclass(frozen=True)
class History:
    """The loss after each epoch, in evaluation mode, and the epoch (from 1) whose weights were kept."""

    train_losses: list[float]
    val_losses: list[float]
    kept_epoch: int


class Network:
    """Hidden blocks of dense, norm, activation and dropout, then a dense layer that gives the logits.

    It starts from a copy of `weights`, one `(outputs, inputs)` matrix for each dense layer, and from
    zero biases. `activation` is "relu", "tanh", "sigmoid", "gelu" or "identity"; `norm` is "batch",
    "layer", "rms" or None; `p` is the dropout rate. `seed` draws the masks and the order of the batches.

    Pitfall: dropout comes after the norm. Just before a batch norm, it would give the running
    statistics a variance that inference never has.

    `step` and `fit` train; `loss` and `predict` run in evaluation mode.

    >>> from denge.reference import random_weights
    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    >>> network = Network([random_weights((16, 2), "he"), random_weights((2, 16), "xavier")], norm="batch")
    >>> history = network.fit(X, y, X, y, epochs=200)
    >>> network.predict(X)
    array([0, 1, 1, 0])
    """

    def __init__(
        self,
        weights: Iterable[ArrayLike],
        activation: str = "relu",
        norm: str | None = None,
        p: float = 0.0,
        seed: Seed = 0,
    ) -> None:
        weights, p = list(weights), fraction("p", p)
        if not weights:
            raise ValueError("weights must hold at least one matrix.")
        self._order_rng, mask_rng = np.random.default_rng(seed).spawn(2)
        self._layers: list[Layer] = []
        for W in weights[:-1]:
            self._layers += hidden_block(W, activation, norm) + ([Dropout(p, mask_rng)] if p else [])
        self._layers.append(Dense(weights[-1]))

    @property
    def weights(self) -> list[Array]:
        """A copy of each dense layer's weights."""
        return [layer.params["W"].copy() for layer in self._layers if isinstance(layer, Dense)]

    def forward(self, X: ArrayLike, training: bool = False) -> Array:
        """The logits."""
        return forward_through(self._layers, batch("X", X, ROWS), training)

    def predict(self, X: ArrayLike) -> Labels:
        labels: Labels = self.forward(X).argmax(axis=1)
        return labels

    def loss(self, X: ArrayLike, y: ArrayLike) -> float:
        """The mean cross-entropy, without the penalty."""
        X, y = self._labelled(X, y)
        return _cross_entropy(self.forward(X), y)[0]

    def step(self, X: ArrayLike, y: ArrayLike, lr: float, lam: float = 0.0) -> float:
        """One step of gradient descent on cross-entropy plus the weights' L2 penalty. Returns that sum."""
        (X, y), lr, lam = self._labelled(X, y), non_negative("lr", lr), non_negative("lam", lam)
        loss, gradient = _cross_entropy(self.forward(X, training=True), y)
        backward_through(self._layers, gradient)
        for layer in self._layers:
            if isinstance(layer, Dense):
                penalty, pull = l2_penalty(layer.params["W"], lam)
                loss += penalty
                layer.grads["W"] += pull
            for name, parameter in layer.params.items():
                parameter -= lr * layer.grads[name]
        return loss

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        X_val: ArrayLike,
        y_val: ArrayLike,
        *,
        lr: float = 0.1,
        lam: float = 0.0,
        epochs: int = 100,
        batch_size: int = 32,
        patience: int | None = None,
    ) -> History:
        """Minibatch SGD. With `patience`, it stops early and returns to the best epoch's weights."""
        (X, y), (X_val, y_val) = self._labelled(X, y), self._labelled(X_val, y_val, "_val")
        epochs, batches = whole("epochs", epochs), math.ceil(len(X) / whole("batch_size", batch_size))
        train_losses, val_losses = [], []

        def train() -> Iterator[tuple[float, list[Layer]]]:
            for _ in range(epochs):
                # Batches of nearly equal size, so that batch norm is not left with a last one of one row.
                for rows in np.array_split(self._order_rng.permutation(len(X)), batches):
                    self.step(X[rows], y[rows], lr, lam)
                train_losses.append(self.loss(X, y))
                val_losses.append(self.loss(X_val, y_val))
                yield val_losses[-1], self._layers  # whole layers: running statistics belong to the epoch too

        if patience is None:
            deque(train(), maxlen=0)
            return History(train_losses, val_losses, kept_epoch=epochs)
        best = early_stopping(train(), patience)
        self._layers = best.weights
        return History(train_losses, val_losses, kept_epoch=best.epoch)

    def _labelled(self, X: ArrayLike, y: ArrayLike, suffix: str = "") -> tuple[Array, Labels]:
        X = batch(f"X{suffix}", X, ROWS)
        y, classes = shaped(f"y{suffix}", y, (len(X),)), len(self._layers[-1].params["W"])
        if not ((y >= 0) & (y < classes) & (y == y.round())).all():
            raise ValueError(f"y{suffix} must hold whole class numbers from 0 to {classes - 1}.")
        return X, y.astype(int)


def _cross_entropy(logits: Array, y: Labels) -> tuple[float, Array]:
    """The mean of `−log softmax(logits)[y]`, and its gradient at the logits."""
    shifted = logits - logits.max(axis=1, keepdims=True)  # the same softmax, without overflow
    log_probabilities = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    correct = np.arange(len(y)), y
    gradient = np.exp(log_probabilities)
    gradient[correct] -= 1
    return float(-log_probabilities[correct].mean()), gradient / len(y)
