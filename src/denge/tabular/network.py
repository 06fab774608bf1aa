"""A stack of small MLPs that run as one batched matrix product per layer.

Signals are laid out as (networks, units, rows), so that every product and the softmax run along whole rows.
"""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor

HIDDEN = (64, 64)


def initial_parameters(
    inputs: int, plain_inputs: int, start: Tensor, generator: torch.Generator
) -> list[Tensor]:
    """One network's weights, as (out, in), and biases, as (out, 1), in turn.

    Hidden layers have He's scale. The output starts as the constant `start`, so the first loss is that of
    chance. Inputs past `plain_inputs` start unused.
    """
    parameters = []
    for fan_in, fan_out in pairwise((plain_inputs, *HIDDEN)):
        weight = torch.randn(fan_out, fan_in, generator=generator, dtype=torch.float32)
        parameters += [weight * math.sqrt(2 / fan_in), weight.new_zeros(fan_out, 1)]
    parameters[0] = F.pad(parameters[0], (0, inputs - plain_inputs))
    # With zero biases every unit would bend at the data's mean, which is little use with few columns.
    parameters[1].normal_(std=0.5, generator=generator)
    return [*parameters, start.new_zeros(len(start), HIDDEN[-1]), start[:, None]]


def forward(parameters: Sequence[Tensor], features: Tensor, masks: Sequence[Tensor] = ()) -> Tensor:
    """Outputs of shape (networks, outputs, rows). `masks` are the hidden layers' dropout factors."""
    weights, biases = parameters[::2], parameters[1::2]
    # All networks read the same features, so their first layers are one plain product.
    signal: Tensor = (weights[0].flatten(0, 1) @ features.T).unflatten(0, weights[0].shape[:2]) + biases[0]
    for layer, (weight, bias) in enumerate(zip(weights[1:], biases[1:], strict=True)):
        if masks:
            signal.mul_(masks[layer])  # the same as after the ReLU, and here it can be done in place
        signal = torch.bmm(weight, signal.relu_()).add_(bias)
    return signal


def losses(outputs: Tensor, targets: Tensor) -> Tensor:
    """Each network's mean squared error, or its log loss if the targets are class numbers."""
    if targets.is_floating_point():
        return (outputs[:, 0] - targets).square().mean(1)
    return F.cross_entropy(outputs, targets.expand(len(outputs), -1), reduction="none").mean(1)
