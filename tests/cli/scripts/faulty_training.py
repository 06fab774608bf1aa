"""An ordinary script with two faults: too little data for its network, and no model.train()."""

import torch
from torch import nn


def data(count):
    x = torch.randn(count, 10)
    return x, x[:, :1].sin() + x[:, 1:2] + 0.8 * torch.randn(count, 1)


def main():
    torch.manual_seed(0)
    (x, y), (x_val, y_val) = data(96), data(400)
    net = nn.Sequential(nn.Linear(10, 128), nn.ReLU(), nn.Dropout(0.3), nn.Linear(128, 1))
    optimizer = torch.optim.Adam(net.parameters(), lr=5e-3)
    for _ in range(60):
        for rows in torch.randperm(96).split(16):
            loss = ((net(x[rows]) - y[rows]) ** 2).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        net.eval()
        with torch.no_grad():
            print(((net(x_val) - y_val) ** 2).mean().item())


if __name__ == "__main__":
    main()
