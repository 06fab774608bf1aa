"""Symmetry, and the signal through depth."""

from functools import cache
from typing import Any

import numpy as np
import torch
from matplotlib.collections import PolyCollection
from matplotlib.patches import Circle
from matplotlib.ticker import MaxNLocator
from shiny.ui import Tag, TagChild

from denge import reference as ref
from denge.lab.charts import FIRST, GUIDE, SECOND, axes, chart
from denge.lab.controls import Choice, Settings, Slider
from denge.lab.elements import Tone, facts, matrix, number, reading, side_by_side, size, table
from denge.lab.quiz import question
from denge.lab.texts import Texts
from denge.lab.widget import Advance, Widget, preset
from denge.report.palette import BLUE, GREEN, ORANGE, PALE_ORANGE, PINK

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
CENTRE, RADIUS, PLANE = 0.3, 1.2, np.linspace(-4, 4, 120)
# The factor by which any layer's size may differ from the first: for a tick, and for the middle verdict.
STEADY, DRIFTING = 5, 20
# The same for the share of a layer at its limits, and for how far opposite inputs still differ.
SOME_SATURATED, MOST_SATURATED = 0.2, 0.5
BLURRED, LOST = 0.4, 0.05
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
def _learning_a_circle(start: str) -> tuple[Any, list[float], list[float], dict[int, Any], Any]:
    """The hidden weights, loss and accuracy at each step, the answers over the plane, and the points."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 2))
    y = np.linalg.norm(X - CENTRE, axis=1) < RADIUS
    plane = np.dstack(np.meshgrid(PLANE, PLANE)).reshape(-1, 2)
    shapes = (4, 2), (2, 4)
    if start == "random":
        network = ref.Network([ref.random_weights(shape, "xavier", seed=rng) for shape in shapes], "tanh")
    else:
        network = ref.Network(
            [ref.constant_weights(s, 0.5 if start == "constant" else 0) for s in shapes], "tanh"
        )
    weights, losses, accuracies, answers = [], [], [], {}
    for step in range(MANY_STEPS[-1] + 1):
        if step in MANY_STEPS:
            answers[step] = network.predict(plane).reshape(len(PLANE), -1)
        weights.append(network.weights[0])
        accuracies.append(float(np.mean(network.predict(X) == y)))
        losses.append(network.step(X, y, lr=0.5))
    return np.array(weights), losses, accuracies, answers, X


def _circle(answers: Any, points: Any, texts: Texts) -> Tag:
    ax = axes("x₁", "x₂")
    ax.contourf(PLANE, PLANE, answers, [-0.5, 0.5, 1.5], colors=["white", PALE_ORANGE])
    inside = np.linalg.norm(points - CENTRE, axis=1) < RADIUS
    ax.plot(*points[inside].T, "x", color=ORANGE, markersize=3.5)
    ax.plot(*points[~inside].T, "o", color=BLUE, markersize=3)
    ax.add_patch(Circle((CENTRE, CENTRE), RADIUS, fill=False, color="black"))
    ax.set(xlim=PLANE[[0, -1]], ylim=0.68 * PLANE[[0, -1]])  # as the axes are shaped, so that it is round
    return chart(ax, texts("circle"))


def _symmetry(settings: Settings, texts: Texts) -> TagChild:
    weights, losses, accuracies, answers, points = _learning_a_circle(settings["start"])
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
        side_by_side(
            _circle(answers[step], points, texts),
            chart(paths, texts("paths")),
            chart(curve, texts("curve")),
            facts(
                (texts("distinct"), f"{distinct} / 4"),
                (texts("loss"), number(losses[step])),
                (texts("accuracy"), texts.root("site.percent", value=100 * accuracies[step])),
            ),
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
    opposite = ref.signal_through_depth(-x, weights, activation)
    gradients = [float(g.std(ddof=1)) for g in ref.gradient_through_depth(x, weights, activation)]

    ax = axes(texts("layer"), texts("std"), whole_x=True, log_y=True)
    ax.axhline(1, **GUIDE)
    ax.plot(stds, marker="o", markersize=4, label=texts("signal"), **FIRST)
    ax.plot(gradients, marker="s", markersize=4, label=texts("gradient"), **SECOND)
    ax.set_ylim(min(0.02, *stds, *gradients) / 2, max(5, *stds, *gradients) * 2)
    shown = sorted({round(depth * share) for share in (0, 0.2, 0.5, 0.8, 1)})
    return [
        _signal_reading(signal, opposite, activation, texts),
        _trend("gradient", np.divide(gradients, gradients[-1]), texts),
        side_by_side(chart(ax, texts("by_layer")), _histograms(signal[1:], activation, texts)),
        table(
            [texts("layer"), *map(str, shown)],
            [texts("signal"), *(size(stds[layer], 4) for layer in shown)],
            [texts("gradient"), *(size(gradients[layer], 4) for layer in shown)],
        ),
    ]


def _signal_reading(signal: list[Any], opposite: list[Any], activation: str, texts: Texts) -> Tag:
    """A steady std can hide two faults. `opposite` is what the layers give for the negated input."""
    low, high = BOUNDS.get(activation, (-np.inf, np.inf))
    edge = 0.025 * (high - low) if activation in BOUNDS else 0
    shares = [np.mean(np.minimum(values - low, high - values) < edge) for values in signal[1:]]
    worst = {"share": 100 * max(shares), "layer": np.argmax(shares) + 1}
    apart = (signal[-1] - opposite[-1]).std() / signal[-1].std()
    ratios = np.array([values.std() for values in signal]) / signal[0].std()
    if max(shares) > MOST_SATURATED:
        return reading(texts("saturated", **worst), "bad")
    if apart < LOST and _tone(ratios) != "bad":
        return reading(texts("collapsed"), "bad")
    if _tone(ratios) == "good" and max(shares) > SOME_SATURATED:
        return reading(texts("some_saturated", **worst), "middle")
    if _tone(ratios) == "good" and apart < BLURRED:
        return reading(texts("blurred"), "middle")
    return _trend("signal", ratios, texts)


def _tone(ratios: Any) -> Tone:
    factor = max(ratios.max(), 1 / ratios.min())
    return "good" if factor <= STEADY else "middle" if factor <= DRIFTING else "bad"


def _trend(what: str, ratios: Any, texts: Texts) -> Tag:
    """Judge by the layer that strays furthest from the first size."""
    layer, tone = int(np.abs(np.log(ratios)).argmax()), _tone(ratios)
    trend = {"good": "holds", "middle": "drifts"}.get(tone, "fades" if ratios[layer] < 1 else "explodes")
    numbers = {"ratio": ratios[layer], "low": ratios.min(), "high": ratios.max()}
    return reading(texts(f"{what}_{trend}", layer=layer, **{k: size(v, 2) for k, v in numbers.items()}), tone)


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
        {"step": Advance("steps", FEW_STEPS)},
    ),
    Widget(
        "symmetry",
        [Choice("start", ("zero", "constant", "random"), "constant"), Slider("steps", MANY_STEPS, 0)],
        _symmetry,
        {"twenty_steps": Advance("steps", MANY_STEPS)},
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
