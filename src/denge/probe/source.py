"""The line of the user's code that made a call."""

import linecache
import sys
from pathlib import Path
from types import FrameType

from denge.probe.measurements import SourceLine

# The calls whose mistakes are mended on the line that makes them.
WORTH_FINDING = frozenset(["softmax", "sigmoid", "dropout", "scaled_dot_product_attention"])
_IN_BETWEEN = ("denge.probe.", "denge.monitor.", "denge.repair.", "torch.overrides", "torch.nn.functional")


def calling_line() -> SourceLine | None:
    """`None` where one of PyTorch's own modules made the call, since its path then says more."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_globals.get("__name__", "").startswith(_IN_BETWEEN):
        frame = frame.f_back
    if frame is None or frame.f_globals.get("__name__", "").startswith("torch."):
        return None
    file, number = frame.f_code.co_filename, frame.f_lineno
    code = linecache.getline(file, number).strip()
    return SourceLine(Path(file).name, number, code) if code else None
