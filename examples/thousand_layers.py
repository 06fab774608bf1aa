"""Train a plain ReLU network of 1,000 layers, with no normalisation and no skip connection, on the digits."""

import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch import nn

import denge

DEPTH, WIDTH, EPOCHS, TRAINING_ROWS = 1000, 64, 30, 1400
LEARNING_RATE = 0.2 / DEPTH  # every layer's step adds to the change in the output

torch.manual_seed(0)
pixels, labels = map(torch.tensor, load_digits(return_X_y=True))
order = torch.randperm(len(labels))
x, y = ((pixels - 5) / 6).float()[order], labels[order]

hidden = [part for _ in range(DEPTH) for part in (nn.Linear(WIDTH, WIDTH), nn.ReLU())]
model = nn.Sequential(*hidden, nn.Linear(WIDTH, 10))
print(denge.check(model, x[:128], y[:128], loss=F.cross_entropy).findings[0], end="\n\n")
print(denge.init_(model, x[:512]), end="\n\n")

optimizer = torch.optim.SGD(model.parameters(), lr=LEARNING_RATE, momentum=0.9, fused=True)
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS)
for epoch in range(1, EPOCHS + 1):
    for rows in torch.randperm(TRAINING_ROWS).split(100):
        optimizer.zero_grad()
        F.cross_entropy(model(x[rows]), y[rows]).backward()
        optimizer.step()
    schedule.step()
    if epoch % 5 == 0:
        with torch.no_grad():
            accuracy = (model(x[TRAINING_ROWS:]).argmax(1) == y[TRAINING_ROWS:]).float().mean()
        print(f"epoch {epoch}: {accuracy:.1%} on unseen digits", flush=True)
