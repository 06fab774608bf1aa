"""One candidate trained the ordinary way, with PyTorch's own layers and optimiser."""

import torch
import torch.nn.functional as F
from torch import nn


def train_alone(start, candidate, plain_inputs, batches):
    """The loss of each step, and the running average of the weights."""
    layers = nn.ModuleList(nn.Linear(*weight.T.shape, dtype=weight.dtype) for weight in start[::2])
    for layer, weight, bias in zip(layers, start[::2], start[1::2], strict=True):
        layer.load_state_dict({"weight": weight, "bias": bias[:, 0]})
    groups = [
        {"params": [layer.weight for layer in layers], "weight_decay": candidate.weight_decay},
        {"params": [layer.bias for layer in layers], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, lr=candidate.learning_rate, betas=(0.9, 0.99))
    parameters = list(layers.parameters())
    averages, losses = [parameter.detach().clone() for parameter in parameters], []
    *hidden, output = layers
    for step, (signal, targets, noise) in enumerate(batches, start=1):
        if not candidate.bins:
            signal = F.pad(signal[:, :plain_inputs], (0, signal.shape[1] - plain_inputs))
        for layer, draws in zip(hidden, noise, strict=True):
            signal = layer(signal).relu()
            if candidate.dropout:
                signal = signal * (candidate.dropout <= draws.T) / (1 - candidate.dropout)
        signal = output(signal)
        loss = (
            F.mse_loss(signal[:, 0], targets)
            if targets.is_floating_point()
            else F.cross_entropy(signal, targets)
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        for average, parameter in zip(averages, parameters, strict=True):
            average.lerp_(parameter.detach(), max(0.02, 8 / (step + 8)))
        losses.append(loss.item())
    return losses, averages
