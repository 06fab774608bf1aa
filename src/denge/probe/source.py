"""The line of the user's code that made a call."""

import linecache
import sys
from contextvars import ContextVar
from pathlib import Path
from types import FrameType

from denge.probe import operations
from denge.probe.measurements import SourceLine

# The calls whose mistakes are mended on the line that makes them.
WORTH_FINDING = frozenset(["softmax", "sigmoid", "dropout", "exp", "log", "sqrt", operations.ATTENTION])
_IN_BETWEEN = ("denge.", "torch.overrides", "torch.nn.functional", "torch.nn.modules.loss")
_CALLS_MODULES = "torch.nn.modules.module"
_LIBRARIES = frozenset(["denge", "torch", *sys.stdlib_module_names])
# While a recorded call is repeated, the stack no longer holds the line that first made it.
repeated_line: ContextVar[SourceLine | None] = ContextVar("repeated_line", default=None)


def calling_line() -> SourceLine | None:
    """Return the line, or `None` inside one of PyTorch's own layers, whose path says more."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and _module_of(frame).startswith((*_IN_BETWEEN, _CALLS_MODULES)):
        if _module_of(frame) == "denge.monitor.recording":
            return repeated_line.get()
        frame = frame.f_back
    return None if frame is None or _module_of(frame).startswith("torch.") else _line_at(frame)


def script_line() -> SourceLine | None:
    """Return the innermost line outside installed libraries."""
    return next(map(_line_at, script_frames()), None)


def script_frames() -> list[FrameType]:
    """The running frames outside installed libraries, the innermost first."""
    frames, frame = [], sys._getframe().f_back
    while frame is not None:
        library = _module_of(frame).partition(".")[0] in _LIBRARIES
        if not library and "-packages" not in frame.f_code.co_filename:
            frames.append(frame)
        frame = frame.f_back
    return frames


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", ""))


def _line_at(frame: FrameType) -> SourceLine | None:
    file, number = frame.f_code.co_filename, frame.f_lineno
    code = linecache.getline(file, number).strip()
    return SourceLine(Path(file).name, number, code) if code else None
