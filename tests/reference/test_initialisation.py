import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from torch import nn

from denge import reference as ref

quick = settings(max_examples=30, derandomize=True, deadline=None)
shapes = st.lists(st.integers(1, 6), min_size=2, max_size=4)

ACTIVATIONS = {
    "relu": F.relu,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "gelu": lambda x: F.gelu(x, approximate="tanh"),
    "identity": torch.clone,
}
NORMS = {
    None: lambda x: x,
    "batch": lambda x: F.batch_norm(x, None, None, training=True),
    "layer": lambda x: F.layer_norm(x, x.shape[1:]),
    "rms": lambda x: F.rms_norm(x, x.shape[1:], eps=1e-5),
}


@quick
@given(shapes)
def test_scales_agree_with_nn_init(shape):
    def drawn_by(init, **options):
        generator = torch.Generator().manual_seed(0)
        return init(torch.empty(shape, dtype=torch.float64), generator=generator, **options)

    fan_in, fan_out = ref.fans(shape)
    unit = drawn_by(nn.init.normal_)
    assert_allclose(unit * ref.he_std(fan_in), drawn_by(nn.init.kaiming_normal_))
    assert_allclose(unit * ref.xavier_std(fan_in), drawn_by(nn.init.kaiming_normal_, nonlinearity="linear"))
    assert_allclose(unit * ref.glorot_std(fan_in, fan_out), drawn_by(nn.init.xavier_normal_))


@pytest.mark.parametrize("distribution", ["normal", "uniform"])
@pytest.mark.parametrize(
    ("std", "wanted"), [(0.3, 0.3), ("xavier", 0.05), ("he", 0.0707), ("glorot", 0.0316)]
)
def test_random_weights_have_the_asked_scale_and_shape(std, wanted, distribution):
    W = ref.random_weights((400, 100, 2, 2), std, distribution)
    assert W.shape == (400, 100, 2, 2)
    assert W.std() == pytest.approx(wanted, rel=0.01)
    assert abs(W.mean()) < 0.01 * wanted
    assert (np.abs(W).max() < 1.74 * wanted) == (distribution == "uniform")


def test_a_seed_repeats_and_a_generator_moves_on():
    assert np.array_equal(*(ref.random_weights((3, 3), "he", seed=4) for _ in range(2)))
    rng = np.random.default_rng(4)
    assert not np.array_equal(*(ref.random_weights((3, 3), "he", seed=rng) for _ in range(2)))


@quick
@given(shapes, st.floats(0.1, 3))
def test_every_singular_value_of_orthogonal_weights_is_the_gain(shape, gain):
    W = ref.orthogonal_weights(shape, gain)
    assert W.shape == tuple(shape)
    assert_allclose(np.linalg.svd(W.reshape(len(W), -1), compute_uv=False), gain)


def test_orthogonal_weights_favour_no_sign():
    assert abs(np.mean([ref.orthogonal_weights((3, 3), seed=seed)[0, 0] for seed in range(400)])) < 0.1


def test_zero_weights_give_every_unit_the_same_gradient():
    def loss(W):
        return ref.signal_through_depth([[1, 2]], [W], "identity")[-1].sum()

    assert_allclose(ref.numerical_gradient(loss, ref.constant_weights((4, 2))), [[1, 2]] * 4)


def test_constant_units_move_but_stay_copies():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(30, 2)), rng.integers(0, 3, 30)
    network = ref.Network([ref.constant_weights((4, 2), 0.5), ref.constant_weights((3, 4), 0.5)], "tanh")
    for _ in range(100):
        network.step(X, y, lr=0.5)
    hidden = network.weights[0]
    assert np.abs(hidden - 0.5).min() > 0.01
    assert_allclose(hidden, np.tile(hidden[0], (4, 1)))


def test_five_runs_through_ten_layers():
    runs = [
        ("tanh", 0.01, [0.9389, 0.0097, 0.0000, 0.0000, 0.0000]),
        ("tanh", 1, [1.0206, 0.9581, 0.9695, 0.9714, 0.9512]),
        ("tanh", ref.xavier_std(100), [1.0069, 0.5380, 0.3450, 0.3509, 0.2493]),
        ("relu", ref.xavier_std(100), [1.0036, 0.4146, 0.1749, 0.0647, 0.0274]),
        ("relu", ref.he_std(100), [0.9423, 0.7642, 0.9006, 0.6195, 0.5663]),
    ]
    torch.manual_seed(0)
    nn.Linear(2, 4, bias=False)
    for activation, std, wanted in runs:
        x = torch.randn(1, 100).numpy()
        weights = [torch.randn(100, 100).numpy().T * std for _ in range(10)]
        signal = ref.signal_through_depth(x, weights, activation)
        assert_allclose([signal[layer].std(ddof=1) for layer in (0, 2, 5, 8, 10)], wanted, atol=1e-4)


@pytest.mark.parametrize(
    ("std", "normalize", "wanted"),
    [
        (0.1, False, [0.461, 0.268, 0.152, 0.089, 0.041, 0.021, 0.010, 0.006]),
        (0.25, False, [1.153, 1.674, 2.376, 3.466, 4.032, 5.073, 6.327, 8.882]),
        (0.1, True, [1] * 8),
        (0.25, True, [1] * 8),
    ],
)
def test_scale_through_depth(std, normalize, wanted):
    assert_allclose(ref.depth_stds(std, normalize), wanted, atol=5e-4)


def test_dense_then_batchnorm_then_relu():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(256, 64))
    weights = [rng.normal(size=(64, 64)).T * 0.25 for _ in range(8)]
    signal = ref.signal_through_depth(X, weights, "relu", "batch")[1:]
    stds = [0.587, 0.584, 0.588, 0.586, 0.585, 0.590, 0.587, 0.598]
    means = [0.398, 0.397, 0.396, 0.391, 0.391, 0.388, 0.385, 0.383]
    assert_allclose([a.std() for a in signal], stds, atol=5e-4)
    assert_allclose([a.mean() for a in signal], means, atol=5e-4)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("norm", NORMS)
@settings(quick, max_examples=4)
@given(st.lists(st.integers(3, 6), min_size=2, max_size=4), st.integers(0, 2**32))
def test_signal_and_gradient_agree_with_pytorch(activation, norm, widths, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(5, widths[0]))
    weights = [rng.normal(size=shape) for shape in zip(widths[1:], widths, strict=False)]
    signal = ref.signal_through_depth(X, weights, activation, norm)
    gradients = ref.gradient_through_depth(X, weights, activation, norm)

    peers = [torch.tensor(X, requires_grad=True)]
    for W in weights:
        peers.append(ACTIVATIONS[activation](NORMS[norm](F.linear(peers[-1], torch.tensor(W)))))
    peer_gradients = torch.autograd.grad(peers[-1], peers, torch.tensor(gradients[-1]))
    for got, wanted in zip(signal + gradients, [*peers, *peer_gradients], strict=True):
        assert_allclose(got, wanted.detach().numpy(), rtol=0, atol=1e-9)

    def projection(X):
        return np.sum(ref.signal_through_depth(X, weights, activation, norm)[-1] * gradients[-1])

    assert_allclose(gradients[0], ref.numerical_gradient(projection, X, h=1e-6), rtol=1e-4, atol=1e-5)


def test_signal_takes_any_function_in_either_order():
    def run(norm_first):
        return ref.signal_through_depth([[3]], [[[1]]], np.square, lambda a: a - 1, norm_first=norm_first)[-1]

    assert (run(True).item(), run(False).item()) == (4, 8)
