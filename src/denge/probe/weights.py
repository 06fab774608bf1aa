"""Statistics of weights and of their gradients."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from denge.probe.measurements import Parameter, Weights
from denge.probe.statistics import Ledger, norm_of, signature, widened
from denge.probe.tracer import Tracer, owner_path
from denge.probe.weight_use import WeightUse

SAME_WITHIN = 1e-5  # of the largest unit's signature: float32 rounding, with room to spare
UNITS_COMPARED = 256
UNITS_ALIGNED = 48  # gives 1,128 pairs, which measures alignment to about 4%
INPUTS_ALIGNED = 1024
MIRRORED_FROM = 0.999


def describe_weights(tracer: Tracer, use: WeightUse) -> Weights:
    name = tracer.largest_parameter(use.weight)
    parameter = tracer.parameters[name]
    if use.weight is not parameter and use.weight._base is not parameter:
        form = "derived"
    else:
        assumed_fan = parameter.numel() // max(len(parameter), 1) if parameter.dim() > 1 else None
        form = "plain" if assumed_fan == use.fan_in else "other fan"
    biases = tuple(tracer.largest_parameter(bias) for bias in use.biases if tracer.is_weight(bias))
    units = use.weight.shape[use.unit_axis] if use.weight.dim() > 1 else 1
    return Weights(use.layout, name, biases, units, use.fan_in, use.fan_out, form, use.stacked)


def measure_rows(ledger: Ledger, calls: list[Weights], rows: Tensor) -> None:
    """Fill in the size, copies and structure of one matrix, for each call that used it."""
    if rows.is_complex():
        rows = rows.real
    sample = rows[:UNITS_COMPARED].reshape(min(len(rows), UNITS_COMPARED), -1)
    sample = widened(sample[:, :: -(-sample.shape[1] // INPUTS_ALIGNED)])
    units, width = sample.shape
    marks = (sample * signature(width, sample.device)).sum(1).sort().values
    repeats = (marks.diff() <= SAME_WITHIN * marks.abs().max()).sum()
    directions = nn.functional.normalize(sample[:UNITS_ALIGNED] - sample.mean(), dim=1, eps=1e-30)
    with torch.autocast(sample.device.type, enabled=False):
        overlaps = (directions @ directions.T).triu_(1).square_()
    # Mirrored pairs and kernels with a centre alone are ways to start, and no sign of training.
    overlap = overlaps.mul_(overlaps < MIRRORED_FROM).sum() * sample.any(0).sum()
    pairs = len(directions) * (len(directions) - 1) / 2
    size = rows.numel()

    def read(norm: float, repeats: float, overlap: float) -> None:
        for weights in calls:
            weights.rms = norm / size**0.5
            weights.copies = (repeats + 1) / units if repeats and weights.units > 1 else 0.0
            weights.structure = overlap / pairs if pairs else 1.0

    ledger.later(read, norm_of(rows), repeats, overlap)


def measure_parameters(
    ledger: Ledger, parameters: Mapping[str, nn.Parameter], gradients: Mapping[str, Tensor | None]
) -> dict[str, Parameter]:
    """The result fills when the ledger is fetched."""
    measured: dict[str, Parameter] = {}

    def measure(name: str, parameter: nn.Parameter) -> None:
        def read(norm: float, gradient: float | None = None) -> None:
            shape, size = tuple(parameter.shape), parameter.numel()
            measured[name] = Parameter(owner_path(name), shape, size, parameter.requires_grad, norm, gradient)

        gradient = gradients.get(name)
        ledger.later(read, norm_of(parameter), *([] if gradient is None else [norm_of(gradient)]))

    for name, parameter in parameters.items():
        if not nn.parameter.is_lazy(parameter):
            measure(name, parameter)
    return measured
