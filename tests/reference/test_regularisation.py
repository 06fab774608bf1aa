from fractions import Fraction

import numpy as np
import pytest
import sympy
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

from denge import reference as ref

quick = settings(max_examples=30, derandomize=True, deadline=None)
shapes = st.lists(st.integers(1, 4), min_size=1, max_size=3)
seeds = st.integers(0, 2**32)


@pytest.mark.parametrize(
    ("penalty", "peer"),
    [(ref.l2_penalty, lambda W: W.square().sum() / 2), (ref.l1_penalty, lambda W: W.abs().sum())],
)
@quick
@given(shapes, st.floats(0, 10), seeds)
def test_penalties_agree_with_pytorch(penalty, peer, shape, lam, seed):
    W = np.random.default_rng(seed).normal(size=shape)
    tensor = torch.tensor(W, requires_grad=True)
    wanted = lam * peer(tensor)
    wanted.backward()
    value, gradient = penalty(W, lam)
    assert type(value) is float
    assert value == pytest.approx(wanted.item(), abs=1e-9)
    assert_allclose(gradient, tensor.grad, rtol=0, atol=1e-9)
    assert_allclose(gradient, ref.numerical_gradient(lambda W: penalty(W, lam)[0], W), atol=1e-6)


def test_l2_worked_example():
    W = [[3, -4], [0, 12]]
    value, gradient = ref.l2_penalty(W, 0.1)
    assert value == pytest.approx(8.45)
    assert_allclose(gradient, [[0.3, -0.4], [0, 1.2]])
    assert ref.numerical_gradient(lambda W: ref.l2_penalty(W, 0.1)[0], W)[0, 0] == pytest.approx(0.3)


def test_weight_decay_worked_example():
    W = 5
    for wanted in (4.95, 4.9005, 4.851495):
        W = ref.weight_decay_step(W, 0, lr=0.1, lam=0.1)
        assert float(W) == pytest.approx(wanted, abs=1e-12)


def stepped(optimizer, W, gradient, **options):
    parameter = torch.tensor(W, requires_grad=True)
    parameter.grad = torch.tensor(gradient)
    optimizer([parameter], lr=0.1, **options).step()
    return parameter.detach().numpy()


@quick
@given(shapes, st.floats(0, 2), seeds)
def test_weight_decay_is_the_l2_penalty_under_sgd(shape, lam, seed):
    W, gradient = np.random.default_rng(seed).normal(size=(2, *shape))
    decayed = ref.weight_decay_step(W, gradient, 0.1, lam)
    assert_allclose(decayed, stepped(torch.optim.SGD, W, gradient, weight_decay=lam), atol=1e-9)
    assert_allclose(decayed, stepped(torch.optim.SGD, W, gradient + ref.l2_penalty(W, lam)[1]), atol=1e-9)


def test_weight_decay_is_adamw_and_not_the_penalty_under_adam():
    W, gradient = np.array([5.0, -3]), np.array([100.0, 0.01])
    direction = (W - stepped(torch.optim.Adam, W, gradient)) / 0.1
    decayed = ref.weight_decay_step(W, direction, 0.1, 0.5)
    assert_allclose(decayed, stepped(torch.optim.AdamW, W, gradient, weight_decay=0.5), atol=1e-9)
    penalised = stepped(torch.optim.Adam, W, gradient + ref.l2_penalty(W, 0.5)[1])
    assert np.abs(decayed - penalised).min() > 0.04


def test_dropout_worked_examples():
    assert ref.dropout([2] * 10, 0.5, True, seed=0).tolist() == [4, 0, 0, 0, 4, 4, 4, 4, 4, 4]
    y = ref.dropout(np.ones((1000, 100)), 0.5, True, seed=0)
    assert_allclose([y.mean(), (y == 0).mean(), (y * 0.5).mean()], [0.998, 0.501, 0.499], atol=5e-4)


@quick
@given(shapes, st.floats(0, 0.9), st.booleans(), seeds)
def test_dropout_agrees_with_pytorch_under_the_same_mask(shape, p, training, seed):
    x, dy = np.random.default_rng(seed + 1).normal(size=(2, *shape))
    # The two libraries draw differently, so PyTorch supplies the scale and NumPy the mask.
    scale = F.dropout(torch.ones(1000, dtype=torch.float64), p, training).max()
    keep = torch.tensor(np.random.default_rng(seed).random(shape) >= (p if training else 0))
    tensor = torch.tensor(x, requires_grad=True)
    wanted = tensor * keep * scale
    wanted.backward(torch.tensor(dy))
    gradient = ref.dropout_backward(dy, p, training, seed)
    assert_allclose(ref.dropout(x, p, training, seed), wanted.detach(), rtol=0, atol=1e-9)
    assert_allclose(gradient, tensor.grad, rtol=0, atol=1e-9)
    measured = ref.numerical_gradient(lambda x: np.sum(ref.dropout(x, p, training, seed) * dy), x)
    assert_allclose(gradient, measured, atol=1e-6)


def test_dropout_drops_as_often_as_pytorch():
    ours, theirs = ref.dropout(np.ones(100_000), 0.2, True), F.dropout(torch.ones(100_000), 0.2).numpy()
    assert (ours == 0).mean() == pytest.approx((theirs == 0).mean(), abs=0.01)


def test_a_seed_repeats_its_mask_but_the_layer_draws_a_new_one():
    x = np.ones(50)
    assert np.array_equal(ref.dropout(x, 0.5, True, seed=3), ref.dropout(x, 0.5, True, seed=3))
    layer, twin, masks = ref.Dropout(0.5, seed=3), ref.Dropout(0.5, seed=3), set()
    for _ in range(10):
        y = layer.forward(x, training=True)
        assert np.array_equal(layer.backward(x), y)
        assert np.array_equal(layer.forward(x, training=False), x)
        assert np.array_equal(layer.backward(x), x)
        assert np.array_equal(twin.forward(x, training=True), y)
        masks.add(y.tobytes())
    assert len(masks) == 10


@pytest.mark.parametrize(
    ("degree", "lam", "largest", "train", "val"),
    [
        (1, 0, None, 0.230, 0.270),
        (3, 0, None, 0.022, 0.049),
        (9, 0, 219.3, 0.004, 2.862),
        (9, 0.001, 2.4, 0.006, 0.118),
        (9, 0.1, 1.8, 0.019, 0.098),
    ],
)
def test_overfitting_table(degree, lam, largest, train, val):
    fit = ref.fit_polynomial(ref.noisy_sine(), degree, lam)
    assert_allclose([fit.train_mse, fit.val_mse], [train, val], atol=5e-4)
    assert largest is None or np.abs(fit.weights).max() == pytest.approx(largest, abs=0.05)


def test_best_lambda():
    data = ref.noisy_sine()
    assert ref.choose_lambda(data, 9).lam == 0.1
    assert ref.choose_lambda(data, 9, np.logspace(-6, 1, 141)).lam == pytest.approx(0.126, abs=5e-4)
    assert 0.0005 < ref.choose_lambda(data, 9, np.logspace(-5, -2.2, 57)).lam < 0.002


@quick
@given(st.integers(1, 20), st.integers(0, 9), st.floats(1e-3, 10), seeds)
def test_ridge_agrees_with_scikit_learn(n, degree, lam, seed):
    x, y = np.random.default_rng(seed).uniform(-1, 1, (2, n))
    peer = Ridge(lam, fit_intercept=False, solver="svd").fit(np.vander(x, degree + 1), y)
    assert_allclose(ref.fit_ridge(x, y, degree, lam), peer.coef_, atol=1e-9)


@pytest.mark.parametrize("stretch", [1, 1024])
def test_ridge_at_degree_nine_without_penalty_matches_exact_arithmetic(stretch):
    data = ref.noisy_sine()
    x, y = np.round(data.x_train * 1024) / 1024 * stretch, np.round(data.y_train * 1024) / 1024
    A = sympy.Matrix([[Fraction(value) ** power for power in range(9, -1, -1)] for value in x])
    exact = (A.T * A).LUsolve(A.T * sympy.Matrix([Fraction(value) for value in y]))
    assert_allclose(ref.fit_ridge(x, y, 9, 0), np.array(exact, float).ravel(), rtol=1e-9)


def test_ridge_with_too_few_points_passes_through_them():
    assert_allclose(np.polyval(ref.fit_ridge([0, 1], [3, 5], 4, 0), [0, 1]), [3, 5])
    assert ref.fit_ridge([0, 0], [3, 5], 1, 0).round(9).tolist() == [0, 4]


@pytest.mark.parametrize(
    ("losses", "patience", "epoch", "stopped_at"),
    [
        ([3, 2, 2.5, 1], 1, 2, 3),
        ([3, 2, 2.5, 1], 2, 4, 4),
        ([1, 1, 1, 1], 2, 1, 3),
        ([np.nan, 2, np.nan, np.inf, 1], 2, 2, 4),
    ],
)
def test_early_stopping_returns_the_best_epochs_weights(losses, patience, epoch, stopped_at):
    weights = {"W": np.zeros(1)}

    def train():
        for loss in losses:
            weights["W"] += 1
            yield loss, weights

    best = ref.early_stopping(train(), patience)
    assert (best.epoch, best.loss, best.stopped_at) == (epoch, losses[epoch - 1], stopped_at)
    assert (best.weights["W"], weights["W"]) == (epoch, stopped_at)
