"""Looks inside `torch.func` transforms, whose own tensors cannot be read or kept."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from denge._batches import map_tensors, tensors_in
from denge.probe.operations import Call

MOST_MAPPED_AXES = 3  # (samples, positions, units); with more, the axis of the channels is not known


def unwrapped(value: Any) -> Any:
    """The value with the plain tensors that its transforms wrap. Under `vmap` they have an axis more."""
    return map_tensors(torch.func.debug_unwrap, value)


def as_plain_call(call: Call, result: Any) -> Call | None:
    """A finished call, on plain tensors. Running it only returns its result.

    `None` where `vmap` leaves it unclear which axis holds the units.
    """
    if not all(map(_keeps_its_axes, tensors_in((call.args, call.kwargs, result)))):
        return None
    plain = unwrapped(result)
    return replace(
        call, function=lambda *_, **__: plain, args=unwrapped(call.args), kwargs=unwrapped(call.kwargs)
    )


def _keeps_its_axes(tensor: Tensor) -> bool:
    plain = torch.func.debug_unwrap(tensor)
    mapped = plain.dim() - tensor.dim()
    return not mapped or (plain.dim() <= MOST_MAPPED_AXES and plain.shape[mapped:] == tensor.shape)
