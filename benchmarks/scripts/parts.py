"""Data, models and loops that the training scripts share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pydoc_data.topics import topics

import torch
import torch.nn.functional as F
from population import digits
from sklearn.datasets import load_digits, make_friedman1
from torch import nn


@dataclass(frozen=True)
class Run:
    """`rules` lists the right first findings; it is empty for a sound run, which has no twin."""

    train: Callable[..., None]
    rules: tuple[str, ...]


class Runs(dict[str, Run]):
    def expect(self, *rules):
        def register(train):
            self[train.__name__] = Run(train, rules)
            return train

        return register


# Data, as training inputs, training targets, validation inputs and validation targets


def split(x, y, training_rows):
    order = torch.randperm(len(x), generator=torch.Generator().manual_seed(0))
    train, val = order[:training_rows], order[training_rows:]
    return x[train], y[train], x[val], y[val]


def pixels():
    """The digits as bytes, from 0 to 255."""
    features, labels = load_digits(return_X_y=True)
    return split((torch.tensor(features).float() * 255 / 16).round(), torch.tensor(labels), 1400)


def images():
    x, y, x_val, y_val = digits()
    return x.view(-1, 1, 8, 8), y, x_val.view(-1, 1, 8, 8), y_val


def surface():
    """A smooth function of ten inputs, with standardised targets of shape (N, 1)."""
    x, y = (torch.tensor(array).float() for array in make_friedman1(2500, noise=0.5, random_state=0))
    return split(standardised(x), standardised(y)[:, None], 2000)


def rings():
    """Four nested rings in the plane, which no straight line parts."""
    ring = torch.randint(4, (2000,))
    radius = 0.5 + 0.5 * ring + 0.08 * torch.randn(2000)
    return split(F.normalize(torch.randn(2000, 2)) * radius[:, None], ring, 1500)


@cache
def text(length=32):
    """Windows of Python's manual, and the same windows one character on. There are 96 characters."""
    words = " ".join(" ".join(topics[name] for name in sorted(topics)).split())
    windows = (torch.tensor([ord(char) for char in words]) - 32).clamp(0, 95).unfold(0, length + 1, length)
    return split(windows[:, :-1], windows[:, 1:], len(windows) - 128)


def standardised(values):
    return (values - values.mean(0)) / values.std(0)


def batches(x, y, size=50):
    return [(x[rows], y[rows]) for rows in torch.randperm(len(x)).split(size)]


# Models


def mlp(inputs=64, outputs=10, width=64):
    hidden = nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()
    return nn.Sequential(*hidden, nn.Linear(width, outputs))


def normalised_mlp(depth=2, **options):
    def block():
        return nn.Linear(64, 64, bias=False), nn.BatchNorm1d(64, **options), nn.ReLU()

    return nn.Sequential(*(part for _ in range(depth) for part in block()), nn.Linear(64, 10))


class Attention(nn.Module):
    def __init__(self, width, heads=4):
        super().__init__()
        self.heads = heads
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        return self.out(F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.attend = nn.Sequential(nn.LayerNorm(width), Attention(width))
        wide = nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        self.feed = nn.Sequential(nn.LayerNorm(width), *wide)

    def forward(self, x):
        x = x + self.attend(x)
        return x + self.feed(x)


class CharacterModel(nn.Module):
    def __init__(self, width=48):
        super().__init__()
        self.characters, self.positions = nn.Embedding(96, width), nn.Embedding(32, width)
        self.blocks = nn.Sequential(Block(width), Block(width))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 96))

    def forward(self, tokens):
        return self.head(self.blocks(self.characters(tokens) + self.positions(torch.arange(tokens.shape[1]))))


def pretrain(model, x, y, epochs=10, rate=0.2):
    """Stands in for loading a checkpoint, so it uses no optimiser."""
    for _ in range(epochs):
        for inputs, targets in batches(x, y):
            gradients = torch.autograd.grad(F.cross_entropy(model(inputs), targets), list(model.parameters()))
            with torch.no_grad():
                for parameter, gradient in zip(model.parameters(), gradients, strict=True):
                    parameter -= rate * gradient
    return model


# The loop


def next_character_loss(logits, targets):
    return F.cross_entropy(logits.flatten(0, 1), targets.flatten())


def accuracy(outputs, targets):
    return f"accuracy {(outputs.argmax(-1) == targets).float().mean():.1%}"


def r_squared(outputs, targets):
    return f"R2 {1 - (outputs.flatten() - targets.flatten()).square().mean() / targets.var():.3f}"


def train_on(some_batches, model, optimizer, loss=F.cross_entropy):
    for inputs, targets in some_batches:
        optimizer.zero_grad()
        loss(model(inputs), targets).backward()
        optimizer.step()


@torch.no_grad()
def evaluate(model, x, y, loss=F.cross_entropy, metric=accuracy):
    outputs = model(x)
    print(f"validation loss {loss(outputs, y).item():.4g}, {metric(outputs, y)}")


def validate(model, *arguments):
    model.eval()
    evaluate(model, *arguments)
    model.train()


def fit(model, optimizer, data, loss=F.cross_entropy, metric=accuracy, epochs=12, size=50):
    x, y, x_val, y_val = data
    for _ in range(epochs):
        train_on(batches(x, y, size), model, optimizer, loss)
        validate(model, x_val, y_val, loss, metric)


def adam(model, lr=1e-3, **options):
    return torch.optim.Adam(model.parameters(), lr, **options)


def sgd(model, lr=0.02, momentum=0.9, **options):
    return torch.optim.SGD(model.parameters(), lr, momentum, **options)
