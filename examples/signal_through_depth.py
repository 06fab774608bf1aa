"""Why the first weights matter: symmetry, and the signal through ten layers of width 100.

python examples/signal_through_depth.py [picture.png]
"""

import sys
from pathlib import Path

import torch
from matplotlib.figure import Figure
from torch import nn

from denge.reference import glorot_std, he_std, xavier_std

WIDTH, DEPTH = 100, 10
SHOWN_LAYERS = (0, 2, 5, 8, 10)
RUNS = [
    ("tanh", "std 0.01", torch.tanh, 0.01),
    ("tanh", "std 1", torch.tanh, 1.0),
    ("tanh", "Xavier", torch.tanh, xavier_std(WIDTH)),
    ("ReLU", "Xavier", torch.relu, xavier_std(WIDTH)),
    ("ReLU", "He", torch.relu, he_std(WIDTH)),
]


def show_symmetry() -> None:
    layer = nn.Linear(2, 4, bias=False)
    nn.init.zeros_(layer.weight)
    layer(torch.tensor([1.0, 2.0])).sum().backward()
    print("Four units with zero weights get the same gradient, so they stay copies of each other:")
    print(layer.weight.grad.tolist())


def stds_by_layer(activation, std: float) -> list[float]:
    x = torch.randn(1, WIDTH)
    stds = [x.std().item()]
    for _ in range(DEPTH):
        x = activation(x @ (torch.randn(WIDTH, WIDTH) * std))
        stds.append(x.std().item())
    return stds


def show_table(curves: dict[tuple[str, str], list[float]]) -> None:
    print(f"\n{'std at layer':16}" + "".join(f"{layer:8}" for layer in SHOWN_LAYERS))
    for run, stds in curves.items():
        print(f"{', '.join(run):16}" + "".join(f"{stds[layer]:8.4f}" for layer in SHOWN_LAYERS))


def draw(curves: dict[tuple[str, str], list[float]], picture: Path) -> None:
    styles = {"std 0.01": "C4v-", "std 1": "C7^-", "Xavier": "C0o-", "He": "C1s-"}
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    panels = dict(zip(("tanh", "ReLU"), figure.subplots(1, 2, sharey=True), strict=True))
    for (activation, scale), stds in curves.items():
        panels[activation].plot(stds, styles[scale], label=scale)
    for activation, panel in panels.items():
        panel.set(title=activation, xlabel="layer")
        panel.legend()
    panels["tanh"].set_ylabel("standard deviation of the signal")
    figure.savefig(picture)


def show_nn_init() -> None:
    W = torch.empty(400, WIDTH)
    print(f"\n{'The same scales through nn.init, 100 → 400':58}{'formula':>8}{'drawn':>8}")
    for label, formula, drawn in [
        (
            'Xavier  kaiming_normal_(W, nonlinearity="linear")',
            xavier_std(WIDTH),
            nn.init.kaiming_normal_(W, nonlinearity="linear").std(),
        ),
        ("Glorot  xavier_normal_(W)", glorot_std(WIDTH, 400), nn.init.xavier_normal_(W).std()),
        (
            'He      kaiming_normal_(W, nonlinearity="relu")',
            he_std(WIDTH),
            nn.init.kaiming_normal_(W, nonlinearity="relu").std(),
        ),
    ]:
        print(f"{label:58}{formula:8.4f}{drawn:8.4f}")


def main(picture: Path) -> None:
    torch.manual_seed(0)
    show_symmetry()
    curves = {(name, scale): stds_by_layer(activation, std) for name, scale, activation, std in RUNS}
    show_table(curves)
    show_nn_init()
    draw(curves, picture)
    print(f"\nThe plot is in {picture}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "signal_through_depth.png"))
