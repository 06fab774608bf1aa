"""The NumPy methods together on scikit-learn's digits, and what changes when each is switched off.

    python examples/numpy_digits.py

The data is Alpaydin and Kaynak's "Optical Recognition of Handwritten Digits" (UCI), as shipped
with scikit-learn.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from denge.reference import Network, random_weights

SHAPES = [(64, 64), (64, 64), (64, 64), (10, 64)]
SEEDS = range(5)


@dataclass(frozen=True)
class Recipe:
    std: float | str = "he"
    norm: str | None = "batch"
    p: float = 0.2
    lam: float = 1e-3
    patience: int | None = 15


class Outcome(NamedTuple):
    accuracy: float
    loss: float
    epochs: int


def train(recipe: Recipe, seed: int) -> Outcome:
    pixels, labels = load_digits(return_X_y=True)
    X, X_val, y, y_val = train_test_split(pixels / 16, labels, test_size=0.3, stratify=labels, random_state=0)
    rng = np.random.default_rng(seed)
    weights = [random_weights(shape, recipe.std, seed=rng) for shape in SHAPES]
    network = Network(weights, "relu", recipe.norm, recipe.p, seed)
    history = network.fit(X, y, X_val, y_val, lam=recipe.lam, epochs=80, patience=recipe.patience)
    accuracy = float(np.mean(network.predict(X_val) == y_val))
    return Outcome(accuracy, network.loss(X_val, y_val), len(history.val_losses))


def main() -> None:
    everything = Recipe()
    recipes = {
        "all methods": everything,
        "std 0.01 instead of He": replace(everything, std=0.01),
        "no batch norm": replace(everything, norm=None),
        "neither He nor batch norm": replace(everything, std=0.01, norm=None),
        "no dropout": replace(everything, p=0),
        "no L2 penalty": replace(everything, lam=0),
        "no early stopping": replace(everything, patience=None),
    }
    print(f"Validation results: mean ± standard deviation over {len(SEEDS)} seeds.\n")
    print(f"{'':26}{'accuracy, %':>14}{'change':>9}{'loss':>17}{'epochs':>9}")
    means = {}
    for name, recipe in recipes.items():
        outcomes = np.array([train(recipe, seed) for seed in SEEDS]) * [100, 1, 1]
        (means[name], loss, epochs), spread = outcomes.mean(axis=0), outcomes.std(axis=0, ddof=1)
        change = means[name] - means["all methods"]
        print(f"{name:26}{means[name]:8.1f} ± {spread[0]:.1f}{change:+9.1f}", end="")
        print(f"{loss:9.3f} ± {spread[1]:.3f}{epochs:9.0f}", flush=True)
    print("\nEarly stopping chooses its epoch on these same images, which flatters the rows that use it.")


if __name__ == "__main__":
    main()
