"""Train a very deep network on the digits, with the weights and the learning rate that `denge.fix` gives.

    python examples/thousand_layers.py [dense | conv | transformer] [DEPTH]

The dense and convolutional stacks have no normalisation and no skip connection. The transformer is post-norm.
"""

import argparse

import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch import nn

import denge

BATCH, TRAINING_ROWS, CLIP = 50, 1400, 1.0


def dense(depth):
    return nn.Sequential(
        *(part for _ in range(depth) for part in (nn.Linear(64, 64), nn.ReLU())), nn.Linear(64, 10)
    )


def conv(depth):
    stem = nn.Unflatten(1, (1, 8, 8)), nn.Conv2d(1, 16, 3, stride=2, padding=1), nn.ReLU()
    hidden = (part for _ in range(depth - 1) for part in (nn.Conv2d(16, 16, 3, padding=1), nn.ReLU()))
    return nn.Sequential(*stem, *hidden, nn.Flatten(), nn.Linear(256, 10))


def transformer(depth):
    """Each of a digit's eight rows is a token."""
    blocks = (nn.TransformerEncoderLayer(16, 2, 32, 0.0, batch_first=True) for _ in range(depth))
    return nn.Sequential(nn.Unflatten(1, (8, 8)), nn.Linear(8, 16), *blocks, nn.Flatten(), nn.Linear(128, 10))


def warm_up_and_decay(optimizer, steps):
    return torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min(10 * (step + 1) / steps, 1 - step / steps)
    )


KINDS = {"dense": dense, "conv": conv, "transformer": transformer}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("kind", nargs="?", choices=KINDS, default="dense")
parser.add_argument("depth", nargs="?", type=int, default=1000)
options = parser.parse_args()

torch.manual_seed(0)
torch.set_flush_denormal(True)  # a signal that has faded is slow to compute with
pixels, labels = map(torch.tensor, load_digits(return_X_y=True))
order = torch.randperm(len(labels))
x, y = ((pixels - 5) / 6).float()[order], labels[order]
batches = list(zip(x[:TRAINING_ROWS].split(BATCH), y[:TRAINING_ROWS].split(BATCH), strict=True))


def optimizer_for(parameters):
    if options.kind == "transformer":
        return torch.optim.Adam(parameters, fused=True)
    return torch.optim.SGD(parameters, 0.01, momentum=0.9, fused=True)


recipe = {"optimizer": optimizer_for, "schedule": warm_up_and_decay, "clip": CLIP}
repair = denge.fix(KINDS[options.kind](options.depth), batches, loss=F.cross_entropy, steps=400, **recipe)
print(repair, end="\n\n", flush=True)

model = repair.model
optimizer = optimizer_for(model.parameters())
optimizer.param_groups[0]["lr"] = repair.learning_rate
epochs = {"dense": 10, "conv": 30, "transformer": 15}[options.kind]
scheduler = warm_up_and_decay(optimizer, epochs * len(batches))
for epoch in range(1, epochs + 1):
    for rows in torch.randperm(TRAINING_ROWS).split(BATCH):
        optimizer.zero_grad()
        F.cross_entropy(model(x[rows]), y[rows]).backward()
        nn.utils.clip_grad_norm_(model.parameters(), CLIP)
        optimizer.step()
        scheduler.step()
    if epoch % 5 == 0:
        with torch.no_grad():
            accuracy = (model(x[TRAINING_ROWS:]).argmax(1) == y[TRAINING_ROWS:]).float().mean()
        print(f"epoch {epoch}: {accuracy:.1%} on unseen digits", flush=True)
