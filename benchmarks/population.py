"""Random dense, convolutional and transformer networks on scikit-learn's digits."""

import math
import random
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache

import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn

ACTIVATIONS = {
    "relu": nn.ReLU,
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "leaky_relu": nn.LeakyReLU,
    "elu": nn.ELU,
}
OPTIMIZERS: dict[str, Callable[[Iterable[nn.Parameter]], torch.optim.Optimizer]] = {
    "sgd": lambda params: torch.optim.SGD(params, lr=0.01, momentum=0.9, fused=True),
    "adam": lambda params: torch.optim.Adam(params, lr=1e-3, fused=True),
}
# For each family: the depths, widths and normalisations to draw from, and the share with skip connections.
FAMILIES = {
    "dense": ([2, 3, 5, 8, 12, 16, 24, 32], [32, 64, 96], ["none"] * 4 + ["batch", "layer"], 0.2),
    "conv": ([2, 3, 5, 8, 12, 16, 24], [8, 12, 16], ["none"] * 4 + ["batch", "layer"], 0.2),
    "transformer": ([1, 2, 3, 5, 8, 12], [24, 32, 48], ["pre", "pre", "post", "post", "none"], 1.0),
}


@dataclass(frozen=True)
class Spec:
    """Hidden weights have std `gain / sqrt(fan_in)`; gain 0 keeps PyTorch's default."""

    family: str
    seed: int
    depth: int
    width: int
    activation: str
    gain: float
    norm: str
    residual: bool


def draw(family: str, seed: int) -> Spec:
    depths, widths, norms, residual_share = FAMILIES[family]
    rng = random.Random(seed)
    return Spec(
        family,
        seed,
        depth=rng.choice(depths),
        width=rng.choice(widths),
        activation=rng.choice(list(ACTIVATIONS)),
        gain=0.0 if rng.random() < 0.25 else round(10 ** rng.uniform(-1.2, 1.0), 3),
        norm=rng.choice(norms),
        residual=rng.random() < residual_share,
    )


def scale(weight: Tensor, bias: Tensor | None, gain: float) -> None:
    if gain:
        nn.init.normal_(weight, std=gain / math.sqrt(weight[0].numel()))
        if bias is not None:
            nn.init.zeros_(bias)


class Block(nn.Module):
    def __init__(self, fan_in: int, spec: Spec, residual: bool) -> None:
        super().__init__()
        bias = spec.norm != "batch"
        if spec.family == "conv":
            self.linear = nn.Conv2d(fan_in, spec.width, 3, padding=1, bias=bias)
            norms = {"batch": nn.BatchNorm2d, "layer": lambda width: nn.GroupNorm(4, width)}
        else:
            self.linear = nn.Linear(fan_in, spec.width, bias=bias)
            norms = {"batch": nn.BatchNorm1d, "layer": nn.LayerNorm}
        self.norm = norms.get(spec.norm, nn.Identity)(spec.width)
        self.activation = ACTIVATIONS[spec.activation]()
        self.residual = residual
        scale(self.linear.weight, self.linear.bias, spec.gain)

    def forward(self, x: Tensor) -> Tensor:
        y = self.activation(self.norm(self.linear(x)))
        return x + y if self.residual else y


class Transformer(nn.Module):
    """Reads an image as eight tokens, one for each row."""

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.embed = nn.Linear(8, spec.width)
        self.position = nn.Parameter(0.5 * torch.randn(8, spec.width))
        self.blocks = nn.Sequential(*(self.block(spec) for _ in range(spec.depth)))
        self.norm = nn.LayerNorm(spec.width) if spec.norm == "pre" else nn.Identity()
        self.head = nn.Linear(spec.width, 10)

    @staticmethod
    def block(spec: Spec) -> nn.Module:
        activation = ACTIVATIONS[spec.activation]()
        block = nn.TransformerEncoderLayer(
            spec.width, 4, 2 * spec.width, 0.0, activation, batch_first=True, norm_first=spec.norm == "pre"
        )
        if spec.norm == "none":
            block.norm1, block.norm2 = nn.Identity(), nn.Identity()
            block.activation_relu_or_gelu = 0  # the fused evaluation path needs real norms
        scale(block.self_attn.in_proj_weight, block.self_attn.in_proj_bias, spec.gain)
        for layer in (block.self_attn.out_proj, block.linear1, block.linear2):
            scale(layer.weight, layer.bias, spec.gain)
        return block

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.norm(self.blocks(self.embed(x.view(-1, 8, 8)) + self.position)).mean(1))


def build(spec: Spec) -> nn.Module:
    """The network of `spec`. Every family takes rows of 64 pixels."""
    torch.manual_seed(spec.seed)
    if spec.family == "transformer":
        return Transformer(spec)
    blocks = [Block(1 if spec.family == "conv" else 64, spec, residual=False)]
    blocks += [Block(spec.width, spec, spec.residual) for _ in range(spec.depth - 1)]
    if spec.family == "dense":
        return nn.Sequential(*blocks, nn.Linear(spec.width, 10))
    head = nn.AvgPool2d(2), nn.Flatten(), nn.Linear(16 * spec.width, 10)
    return nn.Sequential(nn.Unflatten(1, (1, 8, 8)), *blocks, *head)


@cache
def digits() -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Standardised digits: 1,400 training rows and 397 validation rows."""
    features, labels = load_digits(return_X_y=True)
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
    x, y = torch.tensor(features).float()[order], torch.tensor(labels)[order]
    x = (x - x[:1400].mean(0)) / x[:1400].std(0).clamp(min=1.0)
    return x[:1400], y[:1400], x[1400:], y[1400:]
