"""Logged values, kept in bounded memory and without waiting for the device."""

import math
from typing import Any

import torch
from torch import Tensor

from denge.monitor.wrappers import local
from denge.report.history import Curve

MOST_POINTS = 512
MOST_WAITING = 4096


def is_number(value: Any) -> bool:
    if isinstance(value, Tensor):
        return value.numel() == 1 and not value.is_complex()
    try:
        return not isinstance(value, str | bytes) and isinstance(float(value), float)
    except (TypeError, ValueError, OverflowError):
        return False


class Metric:
    """One metric. Tensors wait on their device, and everything else is as of the last `fetch`."""

    def __init__(self) -> None:
        self.count = 0
        self.lowest, self.lowest_index, self.lowest_step = math.inf, 0, 0
        self.first_broken_step: int | None = None  # broken: NaN or infinite
        self.broken_in_a_row, self.broken_since = 0, 0
        self._waiting: list[tuple[int, float | None]] = []  # None stands for the next value in the buffer
        self._buffer = torch.empty(0)
        self._buffered = 0
        self._steps: list[int] = []
        self._values: list[float] = []
        self._width = 1  # values in a full point
        self._filled = 1  # values in the last point

    @property
    def full(self) -> bool:
        return len(self._waiting) >= MOST_WAITING

    def add(self, value: Any, step: int) -> None:
        if not isinstance(value, Tensor):
            self._waiting.append((step, float(value)))
            return
        if value.device != self._buffer.device or not len(self._buffer):
            self.fetch()
            with torch.inference_mode(False):
                self._buffer = torch.empty(MOST_WAITING, dtype=torch.float32, device=value.device)
        self._buffer[self._buffered].copy_(local(value).reshape(()))
        self._buffered += 1
        self._waiting.append((step, None))

    def fetch(self) -> None:
        fetched = iter(self._buffer[: self._buffered].tolist() if self._buffered else ())
        waiting, self._waiting, self._buffered = self._waiting, [], 0
        for step, value in waiting:
            self._record(next(fetched) if value is None else value, step)

    def curve(self) -> Curve:
        return Curve(tuple(self._steps), tuple(self._values))

    def _record(self, value: float, step: int) -> None:
        self.count += 1
        if not math.isfinite(value):
            if self.first_broken_step is None:
                self.first_broken_step = step
            if not self.broken_in_a_row:
                self.broken_since = step
            self.broken_in_a_row += 1
            return
        self.broken_in_a_row = 0
        if value < self.lowest:
            self.lowest, self.lowest_index, self.lowest_step = value, self.count - 1, step
        if self._filled < self._width:
            self._filled += 1
            self._values[-1] += value / self._filled - self._values[-1] / self._filled
            self._steps[-1] = step
            return
        if len(self._values) > MOST_POINTS:
            self._halve()
        self._steps.append(step)
        self._values.append(value)
        self._filled = 1

    def _halve(self) -> None:
        """Average the points in pairs. The first stays as it is, since the rules compare with it."""
        pairs = zip(self._values[1::2], self._values[2::2], strict=True)
        self._values[1:] = [first / 2 + second / 2 for first, second in pairs]
        self._steps[1:] = self._steps[2::2]
        self._width *= 2
