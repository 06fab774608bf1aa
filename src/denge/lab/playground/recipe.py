"""The network and the optimiser that the playground's settings describe."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from denge import reference as ref
from denge.lab.playground.datasets import load
from denge.training.decay import decay_groups
from denge.training.seeding import seeded

WIDTH, LEARNING_RATE, MOMENTUM = 64, 0.01, 0.9
ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "sigmoid": nn.Sigmoid, "gelu": nn.GELU}
NORMS = {"none": None, "batch": nn.BatchNorm1d, "layer": nn.LayerNorm}
STDS: dict[str, float | str | None] = {
    "default": None,
    "zero": 0,
    "small": 0.01,
    "xavier": "xavier",
    "he": "he",
    "large": 1,
}


@dataclass(frozen=True)
class Recipe:
    data: str
    depth: int
    activation: str
    init: str
    norm: str
    p: float
    weight_decay: float

    def model(self) -> nn.Sequential:
        data, norm = load(self.data), NORMS[self.norm]
        model = nn.Sequential()
        with seeded(0):
            for inputs in [data.features] + [WIDTH] * (self.depth - 1):
                model.append(nn.Linear(inputs, WIDTH, bias=self.norm != "batch"))
                model.extend([norm(WIDTH)] if norm else [])
                model.append(ACTIVATIONS[self.activation]())
                model.extend([nn.Dropout(self.p)] if self.p else [])
            model.append(nn.Linear(WIDTH, data.classes))
        if (std := STDS[self.init]) is not None:
            _draw_weights(model, std)
        return model

    def optimizer(self, model: nn.Module, lr: float = LEARNING_RATE) -> torch.optim.SGD:
        return torch.optim.SGD(decay_groups(model, self.weight_decay), lr=lr, momentum=MOMENTUM)


def _draw_weights(model: nn.Sequential, std: float | str) -> None:
    rng = np.random.default_rng(0)
    for layer in model:
        if isinstance(layer, nn.Linear):
            layer.weight.data.copy_(torch.from_numpy(ref.random_weights(layer.weight.shape, std, seed=rng)))
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
