"""Recognises a call that applies weights, and reads its true fans."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from denge.probe import operations
from denge.probe.operations import Call
from denge.probe.statistics import MOST_VALUES


@dataclass(frozen=True, slots=True)
class WeightUse:
    layout: str
    input: Tensor
    weight: Tensor
    biases: tuple[Tensor, ...]
    unit_axis: int  # the weight's axis that runs over the layer's units
    fan_in: float
    fan_out: float
    output_axis: int | None = -1
    stacked: int = 1
    sparse: bool = False  # a table of which a step touches only the rows that `input` names

    @property
    def rows(self) -> Tensor:
        """The weight with one unit along the first axis. Of a large sparse table, only the part in use."""
        weight = self.weight.detach()
        if self.sparse and weight.numel() > MOST_VALUES and not self.input.is_nested:
            weight = weight.index_select(0, self.input.unique())
        return weight.movedim(self.unit_axis, 0)


def weight_use(call: Call, is_weight: Callable[[Tensor], bool]) -> WeightUse | None:
    """How `call` applies a weight matrix, if it does. `is_weight` tells what is made of parameters alone."""
    reader = _READERS.get(call.name)
    use = reader(call, is_weight) if reader else None
    return use if use and is_weight(use.weight) and use.weight.numel() else None


def _present(*tensors: object) -> tuple[Tensor, ...]:
    return tuple(tensor for tensor in tensors if isinstance(tensor, Tensor))


def _linear(call: Call, _: object) -> WeightUse | None:
    weight = call.argument(1, "weight")
    if weight.dim() != 2:
        return None
    fan_out, fan_in = weight.shape
    biases = _present(call.argument(2, "bias"))
    return WeightUse("dense", call.argument(0, "input"), weight, biases, 0, fan_in, fan_out)


def _convolution(call: Call, _: object) -> WeightUse:
    weight = call.argument(1, "weight")
    x = call.argument(0, "input")
    groups = call.argument(6, "groups", default=1)
    stride = call.argument(3, "stride", default=1)
    strides = list(stride) if isinstance(stride, list | tuple) else [stride]
    dimensions = weight.dim() - 2
    skipped = math.prod(strides) if len(strides) == dimensions else strides[0] ** dimensions
    kernel = math.prod(weight.shape[2:])
    dense_side = weight.shape[1] * kernel
    strided_side = weight.shape[0] / groups * max(kernel / skipped, 1)
    biases = _present(call.argument(2, "bias"))
    output_axis = 1 if x.dim() == weight.dim() else None
    if call.name in operations.CONVOLUTIONS:
        return WeightUse("conv", x, weight, biases, 0, dense_side, strided_side, output_axis)
    return WeightUse("conv", x, weight, biases, 1, strided_side, dense_side, output_axis)


def _embedding(call: Call, _: object) -> WeightUse:
    weight = call.argument(1, "weight")
    sparse = call.argument(6 if call.name == "embedding" else 7, "sparse", default=False)
    return WeightUse(
        "embedding", call.argument(0, "input"), weight, (), 1, 1, weight.shape[-1], sparse=sparse
    )


def _product(call: Call, is_weight: Callable[[Tensor], bool]) -> WeightUse | None:
    offset = int(call.name in ("addmm", "baddbmm"))
    left = call.argument(offset, "mat1" if offset else "input")
    right = call.argument(offset + 1, "other", "mat2")
    if not (isinstance(left, Tensor) and isinstance(right, Tensor)) or is_weight(left) == is_weight(right):
        return None
    biases = _present(call.argument(0, "input")) if offset else ()
    if is_weight(right) and right.dim() >= 2:
        return WeightUse("dense", left, right, biases, right.dim() - 1, right.shape[-2], right.shape[-1])
    if is_weight(right):
        return WeightUse("dense", left, right, biases, 0, len(right), 1, None)
    if left.dim() < 2:
        return None
    return WeightUse("dense", right, left, biases, left.dim() - 2, left.shape[-1], left.shape[-2], None)


def _einsum(call: Call, is_weight: Callable[[Tensor], bool]) -> WeightUse | None:
    if (parts := operations.einsum_parts(call)) is None:
        return None
    factors, result = parts
    (x, x_axes), (weight, weight_axes) = sorted(factors, key=lambda pair: is_weight(pair[0]))
    summed = [axis for axis, letter in enumerate(weight_axes) if letter not in result]
    new = [axis for axis, letter in enumerate(weight_axes) if letter in result and letter not in x_axes]
    if is_weight(x) or "." in weight_axes or not summed or not new:
        return None
    fan_in, fan_out = (math.prod(weight.shape[axis] for axis in axes) for axes in (summed, new))
    position = result.index(weight_axes[new[-1]])
    output_axis = -1 if position == len(result) - 1 else 1 if position == 1 else None
    return WeightUse("dense", x, weight, (), new[-1], fan_in, fan_out, output_axis)


def _recurrent(call: Call, _: object) -> WeightUse:
    if call.name in operations.RECURRENT:
        weights, layers, _, _ = operations.recurrent_arguments(call)
    else:
        weights, layers = list(call.args[2:]), 1
    biases = tuple(tensor for tensor in _present(*weights) if tensor.dim() == 1)
    fan_out, fan_in = weights[0].shape
    return WeightUse("recurrent", call.args[0], weights[0], biases, 0, fan_in, fan_out, -1, layers)


_READERS: dict[str, Callable[[Call, Callable[[Tensor], bool]], WeightUse | None]] = {
    "linear": _linear,
    "einsum": _einsum,
    **dict.fromkeys(("embedding", "embedding_bag"), _embedding),
    **dict.fromkeys(("matmul", "mm", "bmm", "addmm", "baddbmm"), _product),
    **dict.fromkeys(operations.CONVOLUTIONS | operations.TRANSPOSED_CONVOLUTIONS, _convolution),
    **dict.fromkeys(operations.RECURRENT | operations.RECURRENT_CELLS, _recurrent),
}
