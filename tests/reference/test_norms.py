import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from denge import reference as ref

X = np.array([[1, 10], [2, 20], [3, 60]])
ONES, ZEROS = np.ones(2), np.zeros(2)
quick = settings(max_examples=30, derandomize=True, deadline=None)
sizes = st.integers(1, 4)
seeds = st.integers(0, 2**32)
epsilons = st.sampled_from([1e-5, 1e-2, 1.0])
images = st.sampled_from([(), (1, 1), (2, 3)])


def assert_agrees(forward, backward, peer, shape, features, parameters, seed):
    """Output and gradients against PyTorch, and gradients against finite differences."""
    rng = np.random.default_rng(seed)
    arrays = [rng.normal(1, 3, shape), *rng.normal(size=(parameters, features))]
    dY = rng.normal(size=shape)
    tensors = [torch.tensor(a, requires_grad=True) for a in arrays]
    wanted = peer(*tensors)
    wanted.backward(torch.tensor(dY))

    assert_allclose(forward(*arrays), wanted.detach().numpy(), rtol=0, atol=1e-9)
    for i, (gradient, tensor) in enumerate(zip(backward(dY, *arrays[:2]), tensors, strict=True)):
        assert_allclose(gradient, tensor.grad.numpy(), rtol=0, atol=1e-9)
        measured = ref.numerical_gradient(
            lambda a, i=i: np.sum(forward(*arrays[:i], a, *arrays[i + 1 :]) * dY), arrays[i], h=1e-6
        )
        assert_allclose(gradient, measured, rtol=1e-5, atol=1e-6)


@quick
@given(st.integers(2, 5), sizes, images, epsilons, seeds)
def test_batchnorm_agrees_with_pytorch(n, channels, image, eps, seed):
    assert_agrees(
        lambda *a: ref.batchnorm_forward(*a, eps),
        lambda *a: ref.batchnorm_backward(*a, eps),
        lambda x, g, b: F.batch_norm(x, None, None, g, b, training=True, eps=eps),
        *((n, channels, *image), channels, 2, seed),
    )


@quick
@given(st.lists(sizes, min_size=2, max_size=3), epsilons, seeds)
def test_layernorm_agrees_with_pytorch(shape, eps, seed):
    assert_agrees(
        lambda *a: ref.layernorm_forward(*a, eps),
        lambda *a: ref.layernorm_backward(*a, eps),
        lambda x, g, b: F.layer_norm(x, shape[-1:], g, b, eps),
        *(shape, shape[-1], 2, seed),
    )


@quick
@given(st.lists(sizes, min_size=2, max_size=3), epsilons, seeds)
def test_rmsnorm_agrees_with_pytorch(shape, eps, seed):
    assert_agrees(
        lambda *a: ref.rmsnorm_forward(*a, eps),
        lambda *a: ref.rmsnorm_backward(*a, eps),
        lambda x, g: F.rms_norm(x, shape[-1:], g, eps),
        *(shape, shape[-1], 1, seed),
    )


@quick
@given(st.integers(1, 3), st.integers(1, 3), st.integers(2, 3), images, epsilons, seeds)
def test_groupnorm_agrees_with_pytorch(n, groups, group_size, image, eps, seed):
    assert_agrees(
        lambda *a: ref.groupnorm_forward(*a, groups, eps),
        lambda *a: ref.groupnorm_backward(*a, groups, eps),
        lambda x, g, b: F.group_norm(x, groups, g, b, eps),
        *((n, groups * group_size, *image), groups * group_size, 2, seed),
    )


@quick
@given(st.integers(2, 5), sizes, images, st.floats(0, 0.99), st.booleans(), seeds)
def test_batchnorm_layer_agrees_with_pytorch_in_both_modes(n, channels, image, momentum, training, seed):
    shape = (n, channels, *image)
    history = np.random.default_rng(seed + 1).normal(2, 3, (3, *shape))
    mean, var = torch.zeros(channels).double(), torch.ones(channels).double()
    for past in history:
        F.batch_norm(torch.tensor(past), mean, var, training=True, momentum=1 - momentum)
    # PyTorch stores the unbiased variance; what is left of the initial 1 needs no correction.
    count, initial = history[0].size / channels, momentum ** len(history)
    var = (var - initial) * (count - 1) / count + initial

    def run(x, gamma, beta=None):
        layer = ref.BatchNorm(channels, momentum)
        for past in history:
            layer.forward(past, training=True)
        layer.params |= {"gamma": gamma} if beta is None else {"gamma": gamma, "beta": beta}
        return layer, layer.forward(x, training)

    def backward(dY, x, gamma):
        layer, _ = run(x, gamma)
        return layer.backward(dY), layer.grads["gamma"], layer.grads["beta"]

    assert_agrees(
        lambda *a: run(*a)[1],
        backward,
        lambda x, g, b: F.batch_norm(x, mean.clone(), var.clone(), g, b, training),
        *(shape, channels, 2, seed),
    )


def test_batchnorm_worked_example():
    standard = [[-1.225, -0.926], [0, -0.463], [1.225, 1.389]]
    assert_allclose(ref.batchnorm_forward(X, ONES, ZEROS), standard, atol=5e-4)
    moved = [[-2.449, 4.074], [0, 4.537], [2.449, 6.389]]
    assert_allclose(ref.batchnorm_forward(X, [2, 1], [0, 5]), moved, atol=5e-4)


def test_gamma_and_beta_can_undo_batchnorm():
    layer = ref.BatchNorm(2, momentum=0)
    layer.forward(X, training=True)
    assert_allclose(layer.running_mean, [2, 30])
    assert_allclose(layer.running_var, [0.667, 466.667], atol=5e-4)
    assert_allclose(ref.batchnorm_forward(X, np.sqrt(layer.running_var + 1e-5), layer.running_mean), X)


def test_a_bias_before_batchnorm_changes_nothing():
    biased = X + np.array([7, -100])
    assert_allclose(ref.batchnorm_forward(biased, ONES, ZEROS), ref.batchnorm_forward(X, ONES, ZEROS))


def test_running_statistics_worked_example():
    layer = ref.BatchNorm(2)
    assert (layer.running_mean.tolist(), layer.running_var.tolist()) == ([0, 0], [1, 1])
    for _ in range(50):
        layer.forward(X, training=True)
    assert_allclose(layer.forward([[2.5, 30]], training=False), [[0.624, 0.007]], atol=5e-4)
    assert_allclose(layer.running_mean, [1.99, 29.85], atol=5e-3)


def test_one_sample_suits_layernorm_but_not_batchnorm():
    rows, gamma, beta = [[1, 2, 3], [10, 20, 30]], np.ones(3), np.zeros(3)
    assert_allclose(ref.layernorm_forward(rows, gamma, beta), [[-1.225, 0, 1.225]] * 2, atol=5e-4)
    assert_allclose(ref.layernorm_forward(rows[:1], gamma, beta), [[-1.225, 0, 1.225]], atol=5e-4)
    assert ref.batchnorm_forward(rows[:1], gamma, beta).tolist() == [[0, 0, 0]]


def across_rows(forward):
    return lambda column: forward(column.T, np.ones(len(column)), np.zeros(len(column))).T


CENTRING_NORMS = [
    lambda column: ref.batchnorm_forward(column, [1], [0]),
    across_rows(ref.layernorm_forward),
    across_rows(lambda *a: ref.groupnorm_forward(*a, 1)),
]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("norm", CENTRING_NORMS)
def test_a_constant_or_a_mean_of_1e8_costs_no_accuracy(norm, dtype):
    # Multiples of 8 are exact beside 1e8, in float32 too.
    spread = 8.0 * np.random.default_rng(0).integers(-5, 6, (1001, 1))
    assert_allclose(norm((spread + 1e8).astype(dtype)), norm(spread), atol=10 * np.finfo(dtype).eps)
    assert_allclose(norm(np.full((1001, 1), 1e8 + 0.1, dtype)), 0, atol=1e-12)


def test_a_constant_column_has_a_finite_gradient():
    dX, _, _ = ref.batchnorm_backward([[1], [0]], [[5], [5]], [1], eps=0.25)
    assert dX.tolist() == [[1], [-1]]
