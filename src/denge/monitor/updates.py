"""How far one step of an optimiser moves each layer, read from the weights before and after it."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from torch import Tensor, nn, strided
from torch.optim import Optimizer

from denge.monitor.wrappers import local
from denge.probe.deferred import DeferredValues
from denge.probe.statistics import norm_of
from denge.probe.tracer import owner_path

MOST_VALUES = 2**16  # of one matrix; a larger one is sampled


@dataclass
class Movement:
    """The norms of one layer's matrices together. A sample, or a shard, stands for the whole."""

    size: int = 0
    weight: float = 0.0
    change: float = 0.0
    gradient: float | None = None

    @property
    def update(self) -> float | None:
        return self.change / self.weight if self.weight else None


def held_by(optimizer: Optimizer) -> list[Tensor]:
    held = (parameter for group in optimizer.param_groups for parameter in group["params"])
    return [
        parameter for parameter in held if parameter.requires_grad and not nn.parameter.is_lazy(parameter)
    ]


def largest_rate(optimizers: Iterable[Optimizer]) -> float:
    return max((float(group.get("lr") or 0) for each in optimizers for group in each.param_groups), default=0)


def copy_matrices(optimizer: Optimizer) -> dict[Tensor, Tensor]:
    matrices = (p for p in held_by(optimizer) if p.dim() > 1 and p.layout is strided and local(p).numel())
    return {matrix: _sample(matrix).clone() for matrix in matrices}


def measure_movements(model: nn.Module, before: dict[Tensor, Tensor]) -> dict[str, Movement]:
    deferred = DeferredValues()
    layers: dict[str, Movement] = defaultdict(Movement)

    def measure(layer: Movement, matrix: Tensor) -> None:
        old, gradient = before[matrix], matrix.grad
        whole = (matrix.numel() / old.numel()) ** 0.5
        all_shards = (matrix.numel() / local(matrix).numel()) ** 0.5

        def read(weight: float, change: float, gradient: float | None = None) -> None:
            layer.size += matrix.numel()
            layer.weight = math.hypot(layer.weight, weight * whole)
            layer.change = math.hypot(layer.change, change * whole)
            if gradient is not None:
                layer.gradient = math.hypot(layer.gradient or 0.0, gradient * all_shards)

        gradients = [] if gradient is None else [norm_of(local(gradient))]
        deferred.later(read, norm_of(old), norm_of(_sample(matrix) - old), *gradients)

    for name, parameter in model.named_parameters(remove_duplicate=False):
        if parameter in before:
            measure(layers[owner_path(name)], parameter)
    deferred.fetch()
    return dict(layers)


def _sample(matrix: Tensor) -> Tensor:
    values = local(matrix).flatten()
    # Odd, so as not to land on the same column of every row.
    return values[:: max(len(values) // MOST_VALUES, 1) | 1]
