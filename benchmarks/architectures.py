"""Random transformers, convolutional and recurrent networks, each with its own optimiser, rate and warm-up.

    python benchmarks/architectures.py FIRST_SEED COUNT > outcomes.csv

`accuracy` in the output is the validation accuracy on the digits after 300 steps. A network can fail through
its weights, its wiring or its learning rate.
"""

import csv
import math
import random
import sys
from collections.abc import Iterator
from dataclasses import asdict, dataclass, fields
from pathlib import Path

import torch
import torch.nn.functional as F
from population import digits
from torch import Tensor, nn
from torch.optim.lr_scheduler import LinearLR, LRScheduler

STEPS, BATCH = 300, 32
TRAINS, FAILS = 0.9, 0.5
HEADS = 4
# Rates at which a well-built network of each family learns: (SGD with momentum, Adam and AdamW).
SANE_RATES = {"transformer": (0.03, 0.002), "conv": (0.03, 0.003), "recurrent": (0.2, 0.008)}


@dataclass(frozen=True)
class Spec:
    """Hidden weights have std `gain / sqrt(fan_in)`; gain 0 keeps PyTorch's default.

    `branch` multiplies each residual branch, and 0 means no skip connections. Attention scores are multiplied
    by the head size to the power `score_power`. `warmup` is a number of steps.
    """

    seed: int
    family: str
    kind: str
    depth: int
    width: int
    norm: str
    gain: float
    branch: float
    score_power: float
    optimizer: str
    rate: float
    warmup: int


class Residual(nn.Module):
    def __init__(self, body: nn.Module, branch: float) -> None:
        super().__init__()
        self.body, self.branch = body, branch

    def forward(self, x: Tensor) -> Tensor:
        return x + self.branch * self.body(x) if self.branch else self.body(x)


class Attention(nn.Module):
    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.qkv = nn.Linear(spec.width, 3 * spec.width)
        self.out = nn.Linear(spec.width, spec.width)
        self.scale = (spec.width / HEADS) ** spec.score_power

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        weights = (q @ k.transpose(-1, -2) * self.scale).softmax(-1)
        return self.out((weights @ v).transpose(1, 2).flatten(2))


class Transformer(nn.Module):
    """Reads a digit as a sequence of its eight rows."""

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        width = spec.width

        def sublayer(body: nn.Module) -> nn.Module:
            if spec.norm == "pre":
                return Residual(nn.Sequential(nn.LayerNorm(width), body), spec.branch)
            if spec.norm == "post":
                return nn.Sequential(Residual(body, spec.branch), nn.LayerNorm(width))
            return Residual(body, spec.branch)

        def block() -> nn.Module:
            activation = nn.GELU() if spec.kind == "gelu" else nn.ReLU()
            mlp = nn.Sequential(nn.Linear(width, 2 * width), activation, nn.Linear(2 * width, width))
            return nn.Sequential(sublayer(Attention(spec)), sublayer(mlp))

        self.embed = nn.Linear(8, width)
        self.position = nn.Parameter(0.5 * torch.randn(8, width))
        self.body = nn.Sequential(*(block() for _ in range(spec.depth)))
        self.norm = nn.LayerNorm(width) if spec.norm == "pre" else nn.Identity()
        self.head = nn.Linear(width, 10)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.norm(self.body(self.embed(x) + self.position)).mean(1))


class ConvNet(nn.Module):
    def __init__(self, spec: Spec) -> None:
        super().__init__()
        width = spec.width

        def conv(fan_in: int, size: int, **options: int) -> list[nn.Module]:
            layer = nn.Conv2d(fan_in, width, size, padding=size // 2, bias=spec.norm != "batch", **options)
            if spec.norm == "none":
                return [layer]
            return [layer, nn.BatchNorm2d(width) if spec.norm == "batch" else nn.GroupNorm(4, width)]

        def block() -> nn.Module:
            parts = (
                conv(width, 3, groups=width) + conv(width, 1) if spec.kind == "depthwise" else conv(width, 3)
            )
            return nn.Sequential(Residual(nn.Sequential(*parts), spec.branch), nn.ReLU())

        stem = nn.Sequential(*conv(1, 3, stride=2), nn.ReLU())
        self.body = nn.Sequential(stem, *(block() for _ in range(spec.depth - 1)))
        self.head = nn.Linear(4 * width, 10)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(F.avg_pool2d(self.body(x), 2).flatten(1))


class States(nn.Module):
    """A recurrent layer's output at every step, without its last state."""

    def __init__(self, spec: Spec, fan_in: int, layers: int = 1) -> None:
        super().__init__()
        self.rnn = (nn.LSTM if spec.kind == "lstm" else nn.GRU)(fan_in, spec.width, layers, batch_first=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.rnn(x)[0]


class Recurrent(nn.Module):
    """Reads a digit as a sequence of its eight rows."""

    def __init__(self, spec: Spec) -> None:
        super().__init__()

        def block() -> nn.Module:
            norm = nn.LayerNorm(spec.width) if spec.norm == "layer" else nn.Identity()
            return Residual(nn.Sequential(norm, States(spec, spec.width)), spec.branch)

        if spec.norm == "none" and not spec.branch:
            self.body: nn.Module = States(spec, 8, spec.depth)
        else:
            self.body = nn.Sequential(States(spec, 8), *(block() for _ in range(spec.depth - 1)))
        self.head = nn.Linear(spec.width, 10)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.body(x)[:, -1])


FAMILIES = {"transformer": Transformer, "conv": ConvNet, "recurrent": Recurrent}


def build(spec: Spec) -> tuple[nn.Module, torch.optim.Optimizer, LRScheduler | None]:
    torch.manual_seed(spec.seed)
    model = FAMILIES[spec.family](spec)
    if spec.gain:
        for name, parameter in model.body.named_parameters():
            if parameter.dim() > 1:
                nn.init.normal_(parameter, std=spec.gain / math.sqrt(parameter[0].numel()))
            elif "bias" in name:
                nn.init.zeros_(parameter)
    if spec.optimizer == "sgd":
        optimizer = torch.optim.SGD(model.parameters(), lr=spec.rate, momentum=0.9, fused=True)
    else:
        adam = torch.optim.Adam if spec.optimizer == "adam" else torch.optim.AdamW
        optimizer = adam(model.parameters(), lr=spec.rate, fused=True)
    schedule = LinearLR(optimizer, 1 / spec.warmup, total_iters=spec.warmup) if spec.warmup else None
    return model, optimizer, schedule


def draw(seed: int) -> Spec:
    rng = random.Random(seed)
    family = rng.choice(["transformer"] * 4 + ["conv"] * 3 + ["recurrent"] * 3)
    # Wide networks are kept shallow, so that each trains in a few seconds.
    if family == "transformer":
        kind, norm = rng.choice(["gelu", "relu"]), rng.choice(["pre", "pre", "post", "post", "none"])
        depth = rng.choice([1, 1, 2, 2, 3, 4, 6, 8, 12])
        width = rng.choice([w for w in (32, 48, 64, 96, 128) if depth * w * w <= 20_000])
        branch = rng.choice([1.0] * 5 + [round((2 * depth) ** -0.5, 3), 0.1, 3.0])
        score_power = rng.choice([-0.5] * 5 + [-1.0, 0.0, 0.5])
    elif family == "conv":
        kind, norm = rng.choice(["full", "full", "depthwise"]), rng.choice(["batch", "group", "none", "none"])
        depth = rng.choice([2, 3, 5, 8, 12] if kind == "depthwise" else [2, 3, 5, 8, 12, 16, 20])
        width = rng.choice([w for w in (16, 24, 32, 48) if depth * w * w <= 12_000])
        branch, score_power = rng.choice([0.0, 0.0, 0.0, 1.0, 1.0, 0.2]), 0.0
    else:
        kind, norm = rng.choice(["lstm", "gru"]), rng.choice(["none", "none", "none", "layer"])
        depth = rng.choice([1, 2, 3, 4, 6, 8] if kind == "lstm" else [1, 2, 3, 4])
        width = rng.choice([w for w in (32, 48, 64, 96, 128) if depth * w * w <= 20_000])
        branch, score_power = rng.choice([0.0, 0.0, 0.0, 1.0]), 0.0
    # Both ends are drawn more often than the stretch between, where few outcomes are clear.
    decades = rng.choice([(-0.2, 0.25), (-0.2, 0.25), (-1.5, 1.2), (-1.5, -0.9), (0.7, 1.2)])
    gain = 0.0 if rng.random() < 0.3 else round(10 ** rng.uniform(*decades), 3)
    optimizer = rng.choice(["sgd", "sgd", "adam", "adam", "adamw"])
    decades = rng.choice([(-0.3, 0.4)] * 8 + [(0.4, 2.0), (1.5, 2.0), (-2.0, -0.3), (-2.0, -1.8)])
    rate = float(f"{SANE_RATES[family][optimizer != 'sgd'] * 10 ** rng.uniform(*decades):.2g}")
    warmup = rng.choice([0, 0, 0, 30, 100])
    return Spec(seed, family, kind, depth, width, norm, gain, branch, score_power, optimizer, rate, warmup)


def shaped(spec: Spec, rows: Tensor) -> Tensor:
    return rows.reshape(-1, 1, 8, 8) if spec.family == "conv" else rows.reshape(-1, 8, 8)


def accuracy_after_training(spec: Spec, order: int = 0, weights: dict[str, Tensor] | None = None) -> float:
    """`order` seeds the sequence of batches, and `weights` replace the drawn ones."""
    x, y, x_val, y_val = digits()
    model, optimizer, schedule = build(spec)
    if weights:
        model.load_state_dict(weights)
    rng = torch.Generator().manual_seed(order)
    for _ in range(STEPS):
        rows = torch.randint(len(x), (BATCH,), generator=rng)
        loss = F.cross_entropy(model(shaped(spec, x[rows])), y[rows])
        if not loss.isfinite():
            return 0.0
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if schedule:
            schedule.step()
    with torch.no_grad():
        return (model.eval()(shaped(spec, x_val)).argmax(1) == y_val).float().mean().item()


def read_outcomes(path: Path) -> Iterator[tuple[Spec, float]]:
    with path.open(newline="") as file:
        for row in csv.DictReader(file):
            yield (
                Spec(**{field.name: field.type(row[field.name]) for field in fields(Spec)}),
                float(row["accuracy"]),
            )


def label(first_seed: int, count: int) -> None:
    torch.set_flush_denormal(True)
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow([*(field.name for field in fields(Spec)), "accuracy"])
    for spec in map(draw, range(first_seed, first_seed + count)):
        writer.writerow([*asdict(spec).values(), f"{accuracy_after_training(spec):.3f}"])
        sys.stdout.flush()


if __name__ == "__main__":
    torch.set_num_threads(1)
    label(*map(int, sys.argv[1:]))
