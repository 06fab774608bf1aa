"""The dropout exercise. Any fair way to draw the mask is right, so it is judged by behaviour."""

from typing import Any

import numpy as np

from denge.lab.exercises.attempt import Attempt, Fault, agree, form_fault

# 0.5 would hide a mix-up of p and 1 − p, so it is not among the first.
CASES = [((200, 100), 0.2), ((20_000,), 0.7), ((20, 10, 100), 0.5), ((100, 200), 0.0)]
# The share of zeros among 20,000 values has a standard deviation of 0.0035 at most.
RATE_TOLERANCE = 0.02


def judge_dropout(attempt: Attempt) -> list[Fault]:
    rng = np.random.default_rng(0)
    for seed, (shape, p) in enumerate(CASES, start=1):
        x = rng.uniform(1, 2, shape) * rng.choice([-1, 1], shape)
        trained, evaluated = attempt(x, p, True, seed), attempt(x, p, False, seed)
        if malformed := form_fault(trained, x) or form_fault(evaluated, x):
            return [malformed]
        faults = _training_faults(np.asarray(trained) / x, p) + _evaluation_faults(np.asarray(evaluated) / x)
        if p and not faults:
            repeats, varies = (
                agree(attempt(x, p, True, seed), trained),
                not agree(attempt(x, p, True, 99), trained),
            )
            faults = [] if repeats and varies else [Fault("seed_ignored")]
        if faults:
            return faults
    return []


def _training_faults(factors: Any, p: float) -> list[Fault]:
    dropped = factors == 0
    rate, scales, faults = dropped.mean(), factors[~dropped], []
    fields = {"p": f"{p:g}", "rate": f"{rate:.2f}", "wanted": f"{1 / (1 - p):.3g}"}

    def scaled_by(scale: float) -> bool:
        return bool(np.allclose(scales, scale, rtol=1e-5))

    if 0 < rate < 1 and any(not np.diff(dropped, axis=axis).any() for axis in range(dropped.ndim)):
        faults.append(Fault("shared_mask"))
    elif abs(rate - p) > RATE_TOLERANCE:
        faults.append(
            Fault("keep_probability" if abs(rate - (1 - p)) <= RATE_TOLERANCE else "drop_rate", fields)
        )
    if not scaled_by(1 / (1 - p)):
        key = "unscaled" if scaled_by(1) else "divided_by_p" if p and scaled_by(1 / p) else "scale"
        faults.append(Fault(key, fields))
    return faults


def _evaluation_faults(factors: Any) -> list[Fault]:
    if np.allclose(factors, 1):
        return []
    return [Fault("on_in_evaluation" if (factors == 0).any() else "changed_in_evaluation")]
