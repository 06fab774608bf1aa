"""Symmetry, and the signal through depth."""

from functools import cache
from typing import Any

import numpy as np
import torch
from matplotlib.collections import PolyCollection
from matplotlib.ticker import MaxNLocator
from shiny.ui import Tag, TagChild

from denge import reference as ref
from denge.lab.charts import FIRST, GUIDE, SECOND, axes, chart
from denge.lab.controls import Choice, Settings, Slider
from denge.lab.elements import facts, matrix, number, reading, side_by_side, table
from denge.lab.quiz import question
from denge.lab.texts import Texts
from denge.lab.widget import Widget, advance, preset
from denge.report.palette import BLUE, GREEN, ORANGE, PINK

FEW_STEPS, MANY_STEPS = range(11), range(0, 301, 20)

WIDTH, MAX_DEPTH, CLASSIC_DEPTH = 100, 30, 10
XAVIER, HE = ref.xavier_std(WIDTH), ref.he_std(WIDTH)
CLASSIC_RUNS = {
    "tanh_small": ("tanh", 0.01),
    "tanh_large": ("tanh", 1),
    "tanh_xavier": ("tanh", XAVIER),
    "relu_xavier": ("relu", XAVIER),
    "relu_he": ("relu", HE),
}
STDS = (0.01, 0.02, 0.05, 0.07, XAVIER, 0.12, HE, 0.17, 0.2, 0.3, 0.5, 1)
BOUNDS = {"tanh": (-1, 1), "sigmoid": (0, 1)}


def _same_gradient(settings: Settings, texts: Texts) -> TagChild:
    def loss(W: Any) -> float:
        return float(ref.signal_through_depth([[1, 2]], [W], "identity")[-1].sum())

    W = ref.constant_weights((4, 2), 0.5 if settings["start"] == "constant" else 0)
    for _ in range(settings["steps"]):
        W = ref.weight_decay_step(W, ref.numerical_gradient(loss, W), lr=0.1, lam=0)
    return side_by_side(
        matrix(texts("weights"), W, 1), matrix(texts("gradient"), ref.numerical_gradient(loss, W), 1)
    )


@cache
def _learning_a_circle(start: str) -> tuple[Any, list[float], list[float]]:
    """The hidden weights, the loss and the accuracy at each step."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 2))
    y = np.linalg.norm(X - 0.3, axis=1) < 1.2
    shapes = (4, 2), (2, 4)
    if start == "random":
        network = ref.Network([ref.random_weights(shape, "xavier", seed=rng) for shape in shapes], "tanh")
    else:
        network = ref.Network(
            [ref.constant_weights(s, 0.5 if start == "constant" else 0) for s in shapes], "tanh"
        )
    weights, losses, accuracies = [], [], []
    for _ in range(MANY_STEPS[-1] + 1):
        weights.append(network.weights[0])
        accuracies.append(float(np.mean(network.predict(X) == y)))
        losses.append(network.step(X, y, lr=0.5))
    return np.array(weights), losses, accuracies


def _symmetry(settings: Settings, texts: Texts) -> TagChild:
    weights, losses, accuracies = _learning_a_circle(settings["start"])
    step = settings["steps"]
    distinct = len(np.unique(weights[step].round(6), axis=0))

    paths = axes(texts("first_weight"), texts("second_weight"))
    paths.update_datalim(weights.reshape(-1, 2) + 0.2)
    paths.update_datalim(weights.reshape(-1, 2) - 0.2)
    # Markers of different sizes, so that four units in one place can all be seen.
    for unit, (colour, marker) in enumerate(zip((BLUE, ORANGE, GREEN, PINK), "osD^", strict=True)):
        paths.plot(*weights[: step + 1, unit].T, color=colour, linewidth=1)
        paths.plot(
            *weights[step, unit], marker, color=colour, markersize=20 - 4.5 * unit, fillstyle="none", mew=2
        )
    curve = axes(texts("step"), texts("loss"), whole_x=True)
    curve.plot(losses[: step + 1], marker="o", markevery=[-1], **FIRST)
    curve.set(xlim=(-5, MANY_STEPS[-1] + 5), ylim=(0, 1))
    return [
        reading(texts("copies"), "bad") if distinct == 1 else reading(texts("different"), "good"),
        side_by_side(chart(paths, texts("paths")), chart(curve, texts("curve"))),
        facts(
            (texts("distinct"), f"{distinct} / 4"),
            (texts("loss"), number(losses[step])),
            (texts("accuracy"), texts.root("site.percent", value=100 * accuracies[step])),
        ),
    ]


@cache
def _draws() -> list[tuple[Any, Any]]:
    """An input and unit-scale weights for each classic run: the very numbers of the PyTorch example."""
    generator = torch.Generator().manual_seed(0)

    def normal(*shape: int) -> Any:
        return torch.randn(shape, generator=generator).double().numpy()

    torch.empty(4, 2).uniform_(generator=generator)  # the example first builds a 2 → 4 layer
    classic = [
        (normal(1, WIDTH), [normal(WIDTH, WIDTH).T for _ in range(CLASSIC_DEPTH)]) for _ in CLASSIC_RUNS
    ]
    deeper = [normal(WIDTH, WIDTH) for _ in range(MAX_DEPTH - CLASSIC_DEPTH)]
    return [(x, np.array(weights + deeper)) for x, weights in classic]


def _signal(settings: Settings, texts: Texts) -> TagChild:
    activation, depth = settings["activation"], settings["depth"]
    x, unit_weights = _draws()[settings["draw"] - 1]
    weights = unit_weights[:depth] * settings["std"]
    signal = ref.signal_through_depth(x, weights, activation)
    stds = [float(a.std(ddof=1)) for a in signal]
    opposite = ref.signal_through_depth(-x, weights, activation)[-1]
    gradients = [float(g.std(ddof=1)) for g in ref.gradient_through_depth(x, weights, activation)]

    ax = axes(texts("layer"), texts("std"), whole_x=True, log_y=True)
    ax.axhline(1, **GUIDE)
    ax.plot(stds, marker="o", markersize=4, label=texts("signal"), **FIRST)
    ax.plot(gradients, marker="s", markersize=4, label=texts("gradient"), **SECOND)
    ax.set_ylim(min(0.02, *stds, *gradients) / 2, max(5, *stds, *gradients) * 2)
    shown = sorted({round(depth * share) for share in (0, 0.2, 0.5, 0.8, 1)})
    return [
        _signal_reading(signal, opposite, activation, texts),
        _trend("gradient", gradients[0] / gradients[-1], texts),
        side_by_side(chart(ax, texts("by_layer")), _histograms(signal[1:], activation, texts)),
        table(
            [texts("layer"), *map(str, shown)],
            [texts("signal"), *(number(stds[layer], 4) for layer in shown)],
            [texts("gradient"), *(number(gradients[layer], 4) for layer in shown)],
        ),
    ]


def _signal_reading(signal: list[Any], opposite: Any, activation: str, texts: Texts) -> Tag:
    """A steady std can hide two faults. `opposite` is what the last layer gives for the negated input."""
    if activation in BOUNDS:
        low, high = BOUNDS[activation]
        at_a_bound = np.mean(np.minimum(signal[-1] - low, high - signal[-1]) < 0.025 * (high - low))
        if at_a_bound > 0.5:
            return reading(texts("saturated", share=100 * at_a_bound), "bad")
    if (signal[-1] - opposite).std() < 0.05 * signal[-1].std():
        return reading(texts("collapsed"), "bad")
    return _trend("signal", signal[-1].std() / signal[0].std(), texts)


def _trend(what: str, ratio: float, texts: Texts) -> Tag:
    trend = "fades" if ratio < 0.1 else "explodes" if ratio > 10 else "holds"
    return reading(texts(f"{what}_{trend}", ratio=f"{ratio:.2g}"), "good" if trend == "holds" else "bad")


def _histograms(layers: list[Any], activation: str, texts: Texts) -> Tag:
    low, high = BOUNDS.get(activation, (-0.5, 4))
    edges = np.linspace(low, high, 28)
    outlines = []
    for layer, values in enumerate(layers, start=1):
        counts, _ = np.histogram(values.clip(low, high), edges)
        # Square roots, or ReLU's zeros would flatten every other bar.
        heights = [0, *np.repeat(0.9 * np.sqrt(counts / counts.max()), 2), 0]
        outlines.append(np.column_stack([np.repeat(edges, 2), np.add(layer, heights)]))
    ax = axes(texts("value"), texts("layer"))
    ax.add_collection(PolyCollection(outlines, facecolor=BLUE, edgecolor=BLUE, linewidth=0.4))
    ax.yaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    ax.set(xlim=(low, high), ylim=(0.8, len(layers) + 0.95))
    return chart(ax, texts("histograms"))


def _named_std(std: float) -> str:
    return f"{std:.3g}" + {XAVIER: " (Xavier)", HE: " (He)"}.get(std, "")


WIDGETS = [
    Widget(
        "same_gradient",
        [Choice("start", ("zero", "constant"), "zero"), Slider("steps", FEW_STEPS, 0)],
        _same_gradient,
        {"step": advance("steps", FEW_STEPS)},
    ),
    Widget(
        "symmetry",
        [Choice("start", ("zero", "constant", "random"), "constant"), Slider("steps", MANY_STEPS, 0)],
        _symmetry,
        {"twenty_steps": advance("steps", MANY_STEPS)},
    ),
    Widget(
        "signal",
        [
            Choice("activation", ("tanh", "relu", "sigmoid", "gelu"), "tanh"),
            Slider("std", STDS, 0.01, _named_std),
            Slider("depth", range(1, MAX_DEPTH + 1), CLASSIC_DEPTH),
            Slider("draw", range(1, len(CLASSIC_RUNS) + 1), 1),
        ],
        _signal,
        {
            name: preset(activation=activation, std=std, depth=CLASSIC_DEPTH, draw=draw)
            for draw, (name, (activation, std)) in enumerate(CLASSIC_RUNS.items(), start=1)
        },
    ),
    question("quiz_zero", right="b"),
    question("quiz_small", right="a"),
    question("quiz_he", right="c"),
    question("quiz_deep", right="b"),
]
