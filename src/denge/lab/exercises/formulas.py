"""Exercises with one right answer. A slip is named only if making it reproduces every result."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from denge import reference
from denge.lab.exercises.attempt import Attempt, Fault, Function, agree, form_fault

Slips = Collection[str]
MOST_SLIPS_AT_ONCE = 3


@dataclass(frozen=True)
class Formula:
    """`slipped(slips, *arguments)` computes what `solution` does, but with those of `slips` made."""

    solution: Function
    cases: Sequence[tuple[Any, ...]]
    slipped: Function
    slips: tuple[str, ...]

    def __call__(self, attempt: Attempt) -> list[Fault]:
        results = [_outcome(attempt, *case) for case in self.cases]
        for case, got in zip(self.cases, results, strict=True):
            if not agree(got, wanted := self.solution(*case)):
                return self._slips_behind(results) or [_difference(case, got, wanted)]
        return []

    def _slips_behind(self, results: list[Any]) -> list[Fault]:
        for count in range(1, MOST_SLIPS_AT_ONCE + 1):
            for slips in combinations(self.slips, count):
                if all(map(agree, results, (_outcome(self.slipped, slips, *case) for case in self.cases))):
                    return [Fault(slip) for slip in slips]
        return []


def _outcome(function: Function, *arguments: Any) -> Any:
    """The result, or the ValueError: some slips show as shapes that do not broadcast."""
    try:
        return function(*arguments)
    except ValueError as error:
        return error


def _difference(case: tuple[Any, ...], got: Any, wanted: Any) -> Fault:
    if isinstance(got, ValueError):
        raise got
    return form_fault(got, wanted) or Fault(
        "values", {"arguments": _show(case), "got": _show(got), "wanted": _show(wanted)}
    )


def _show(value: Any) -> str:
    if isinstance(value, tuple):
        return ", ".join(map(_show, value))
    numbers = np.array2string(np.asarray(value), separator=", ", formatter={"float_kind": "{:.6g}".format})
    return " ".join(numbers.split())


def _norm_cases() -> list[tuple[Any, ...]]:
    rng = np.random.default_rng(0)

    def case(X: Any, *eps: float) -> tuple[Any, ...]:
        columns = len(X[0])
        return (
            np.array(X, float),
            rng.uniform(1, 3, columns).round(1),
            rng.normal(size=columns).round(1),
            *eps,
        )

    return [
        case([[1, 10], [2, 20], [3, 60]]),
        case(rng.normal(size=(3, 3)).round(1)),
        case(rng.normal(size=(4, 3)).round(1), 0.5),
        case(rng.normal(size=(2, 4)).round(1) / 100),
        case([[5, 5, 5], [5, 1, 8]]),
        case([[1, 2, 3]]),
        case(rng.normal(-3, 10, (7, 5)).round(1), 1e-3),
    ]


def _slipped_norm(axis: int) -> Function:
    def norm(slips: Slips, X: Any, gamma: Any, beta: Any, eps: float = 1e-5) -> Any:
        wrong_axis = "wrong_axis" in slips or "wrong_axis_flat" in slips
        over = None if "no_axis" in slips else 1 - axis if wrong_axis else axis
        keep = not ("no_keepdims" in slips or "wrong_axis_flat" in slips)
        variance = X.var(over, keepdims=keep, ddof=int("unbiased" in slips))
        eps = 0 if "no_eps" in slips else 1e-5 if "fixed_eps" in slips else eps
        std = np.sqrt(variance) + eps if "eps_outside" in slips else np.sqrt(variance + eps)
        X_hat = (X - X.mean(over, keepdims=keep)) / (variance + eps if "no_root" in slips else std)
        return X_hat * (1 if "no_gamma" in slips else gamma) + (0 if "no_beta" in slips else beta)

    return norm


def _slipped_l2(slips: Slips, W: Any, lam: float) -> Any:
    total = np.mean(W**2) if "mean_of_squares" in slips else np.sum(W**2)
    penalty = lam * (np.sqrt(total) if "norm_not_squared" in slips else total)
    gradient = lam * W * (2 if "gradient_doubled" in slips else 0.5 if "gradient_halved" in slips else 1)
    pair = penalty if "missing_half" in slips else penalty / 2, W if "gradient_no_lam" in slips else gradient
    return pair[::-1] if "swapped" in slips else pair


def _slipped_he(slips: Slips, fan_in: int) -> Any:
    variance = (1 if "missing_two" in slips else 4 if "two_outside" in slips else 2) / fan_in
    return variance if "variance_not_std" in slips else np.sqrt(variance)


_NORM_SLIPS = ("no_axis", "unbiased", "eps_outside", "no_eps", "fixed_eps", "no_root", "no_gamma", "no_beta")

BATCHNORM = Formula(
    reference.batchnorm_forward,
    _norm_cases(),
    _slipped_norm(axis=0),
    ("wrong_axis", "wrong_axis_flat", *_NORM_SLIPS),
)
LAYERNORM = Formula(
    reference.layernorm_forward,
    _norm_cases(),
    _slipped_norm(axis=1),
    ("wrong_axis", "no_keepdims", *_NORM_SLIPS),
)
L2_PENALTY = Formula(
    reference.l2_penalty,
    [
        (np.array([[3.0, -4], [0, 12]]), 0.1),
        (np.array([[0.5, -1, 2], [-0.1, 0, 7]]), 3.0),
        (np.array([-2.0, 1.5]), 0.01),
        (np.array([[1.0, -1]]), 0.0),
    ],
    _slipped_l2,
    (
        "missing_half",
        "gradient_doubled",
        "gradient_halved",
        "gradient_no_lam",
        "mean_of_squares",
        "norm_not_squared",
        "swapped",
    ),
)
HE_STD = Formula(
    reference.he_std,
    [(50,), (1,), (2,), (100,), (784,), (4096,)],
    _slipped_he,
    ("missing_two", "two_outside", "variance_not_std"),
)
