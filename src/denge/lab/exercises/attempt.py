"""Calling a student's function, and what can be wrong with it."""

import copy
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

Function = Callable[..., Any]


@dataclass(frozen=True)
class Fault:
    """`key` names a text under `faults` in `exercises.toml`, and `fields` fill it in."""

    key: str
    fields: dict[str, str] = field(default_factory=dict)


class Attempt:
    """Calls the function on copies of its arguments, and notices when it changes them."""

    def __init__(self, function: Function) -> None:
        self._function = function
        self.modified_input = False

    def __call__(self, *arguments: Any) -> Any:
        copies = copy.deepcopy(arguments)
        result = self._function(*copies)
        self.modified_input |= not all(map(np.array_equal, copies, arguments))
        return copy.deepcopy(result)


def is_numeric(value: Any) -> bool:
    try:
        return np.asarray(value).dtype.kind in "biuf"
    except ValueError:
        return False


def form_fault(got: Any, wanted: Any) -> Fault | None:
    """What makes `got` a different kind of thing from `wanted`, whatever its values."""
    if got is None:
        return Fault("no_return")
    if isinstance(wanted, tuple):
        if not isinstance(got, tuple | list) or len(got) != len(wanted):
            return Fault("not_a_pair")
        return next(filter(None, map(form_fault, got, wanted)), None)
    if not is_numeric(got):
        return Fault("not_numbers", {"type": type(got).__name__})
    if np.shape(got) != np.shape(wanted):
        return Fault("shape", {"got": str(np.shape(got)), "wanted": str(np.shape(wanted))})
    return None


def agree(got: Any, wanted: Any) -> bool:
    if isinstance(got, BaseException) or isinstance(wanted, BaseException):
        return type(got) is type(wanted)
    if form_fault(got, wanted):
        return False
    if isinstance(wanted, tuple):
        return all(map(agree, got, wanted))
    return np.allclose(got, wanted, rtol=1e-5, atol=1e-6, equal_nan=True)


def error_fault(error: BaseException, filename: str) -> Fault:
    if isinstance(error, NotImplementedError):
        return Fault("unwritten")
    if isinstance(error, SyntaxError):
        return Fault("syntax", {"line": str(error.lineno or 1), "error": error.msg})
    description = f"{type(error).__name__}: {error}"
    lines = [
        frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == filename
    ]
    if not lines:  # the call itself failed, before any line of the function ran
        return Fault("signature", {"error": description})
    return Fault("raised", {"line": str(lines[-1]), "error": description})
