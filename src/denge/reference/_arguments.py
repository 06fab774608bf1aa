"""Checks of arguments, kept here so that each method reads as its formula."""

import math
from collections.abc import Collection, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[np.floating[Any]]
Seed = int | np.random.Generator

ROWS = {2: "(N, D)"}
CHANNELS = {2: "(N, C)", 4: "(N, C, H, W)"}
FEATURES_LAST = {2: "(N, D)", 3: "(N, T, D)"}


def floats(name: str, value: ArrayLike) -> Array:
    """`value` as an array of floats: a floating dtype is kept, and integers become float64."""
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} must be an array of numbers with rows of one length.") from error
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, got dtype {array.dtype}.")
    return array if array.dtype.kind == "f" else array.astype(np.float64)


def batch(name: str, value: ArrayLike, layouts: Mapping[int, str]) -> Array:
    """A non-empty array in one of the `layouts`, which are keyed by their number of dimensions."""
    array = floats(name, value)
    if array.size == 0:
        raise ValueError(f"{name} must not be empty, got shape {array.shape}.")
    if array.ndim not in layouts:
        raise ValueError(f"{name} must have shape {' or '.join(layouts.values())}, got {array.shape}.")
    return array


def shaped(name: str, value: ArrayLike, shape: tuple[int, ...]) -> Array:
    array = floats(name, value)
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, got {array.shape}.")
    return array


def per_channel(name: str, value: ArrayLike, X: Array) -> Array:
    """One value for each channel of `X`, shaped to broadcast over any height and width."""
    return shaped(name, value, (X.shape[1],)).reshape(-1, *[1] * (X.ndim - 2))


def non_negative(name: str, value: object) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise ValueError(f"{name} must be a finite number of at least 0, got {value!r}.")
    return float(value)


def fraction(name: str, value: object) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < 1:
        raise ValueError(f"{name} must be in [0, 1), got {value!r}.")
    return float(value)


def whole(name: str, value: object, least: int = 1) -> int:
    if not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, got {value!r}.")
    return int(value)


def one_of(name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}.")
    return value


def weight_shape(shape: Sequence[int]) -> tuple[int, ...]:
    if np.ndim(shape) != 1 or len(shape) < 2:
        raise ValueError(f"shape must be (outputs, inputs) or (outputs, inputs, *kernel), got {shape!r}.")
    return tuple(whole("each size in shape", size) for size in shape)
