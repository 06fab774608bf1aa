"""The playground's data: three sets in the plane, and scikit-learn's digits."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from sklearn.datasets import load_digits, make_circles, make_moons
from sklearn.model_selection import train_test_split
from torch import Tensor

POINTS, BATCH_SIZE = 640, 64
PLANE = np.linspace(-2.6, 2.6, 70)  # where the decision boundary is sampled, on both axes


@dataclass(frozen=True, eq=False)
class Data:
    train: tuple[Tensor, Tensor]
    validation: tuple[Tensor, Tensor]
    classes: int

    @property
    def features(self) -> int:
        return self.train[0].shape[1]

    @property
    def batches(self) -> list[tuple[Tensor, Tensor]]:
        X, y = self.train
        count = len(X) // BATCH_SIZE
        return list(zip(X.tensor_split(count), y.tensor_split(count), strict=True))


def _spirals() -> tuple[Any, Any]:
    rng = np.random.default_rng(0)
    y = np.arange(POINTS) % 2
    radius = np.sqrt(rng.uniform(0.02, 1, POINTS))
    angle = 2.5 * np.pi * radius + np.pi * y
    return radius[:, None] * np.c_[np.cos(angle), np.sin(angle)] + rng.normal(0, 0.04, (POINTS, 2)), y


SOURCES: dict[str, Callable[[], tuple[Any, Any]]] = {
    "moons": lambda: make_moons(POINTS, noise=0.25, random_state=0),
    "circles": lambda: make_circles(POINTS, noise=0.12, factor=0.5, random_state=0),
    "spirals": _spirals,
    "digits": lambda: load_digits(return_X_y=True),
}


@cache
def load(name: str) -> Data:
    X, y = SOURCES[name]()
    X, X_val, y, y_val = train_test_split(X, y, test_size=0.4, stratify=y, random_state=0)
    mean = X.mean(axis=0)
    std = (X - mean).std()  # one scale for all features, as some pixels never change

    def tensors(X: Any, y: Any) -> tuple[Tensor, Tensor]:
        return torch.tensor((X - mean) / std, dtype=torch.float32), torch.tensor(y, dtype=torch.long)

    return Data(tensors(X, y), tensors(X_val, y_val), classes=len(set(y)))
