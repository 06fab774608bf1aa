import numpy as np
import pytest
import torch
import torch.nn.functional as F
from numpy.testing import assert_allclose
from torch import nn

from denge import reference as ref

NORMS = {
    None: nn.Identity,
    "batch": nn.BatchNorm1d,
    "layer": nn.LayerNorm,
    "rms": lambda features: nn.RMSNorm(features, eps=1e-5),
}


def problem(rows=24, widths=(4, 6, 5, 3), seed=0):
    rng = np.random.default_rng(seed)
    weights = [ref.random_weights(shape, "he", seed=rng) for shape in zip(widths[1:], widths, strict=False)]
    return rng.normal(size=(rows, widths[0])), rng.integers(0, widths[-1], rows), weights


@pytest.mark.parametrize("norm", NORMS)
def test_ten_steps_agree_with_pytorch(norm):
    X, y, weights = problem()
    dense = [nn.Linear(*W.T.shape).double() for W in weights]
    for layer, W in zip(dense, weights, strict=True):
        layer.load_state_dict({"weight": torch.tensor(W), "bias": torch.zeros(len(W))})
    hidden = [part for layer in dense[:-1] for part in (layer, NORMS[norm](layer.out_features), nn.ReLU())]
    peer = nn.Sequential(*hidden, dense[-1]).double()
    optimizer = torch.optim.SGD(peer.parameters(), lr=0.2)
    network = ref.Network(weights, norm=norm)

    for _ in range(10):
        penalty = 0.5 * 0.03 * sum(layer.weight.square().sum() for layer in dense)
        loss = F.cross_entropy(peer(torch.tensor(X)), torch.tensor(y)) + penalty
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        assert network.step(X, y, lr=0.2, lam=0.03) == pytest.approx(loss.item(), abs=1e-9)
    assert_allclose(network.forward(X, training=True), peer(torch.tensor(X)).detach(), rtol=0, atol=1e-9)
    assert_allclose(weights[0], problem()[2][0])


def test_a_step_with_every_method_follows_the_numerical_gradient():
    X, y, weights = problem()

    def stepped(W):
        network = ref.Network([W, *weights[1:]], "tanh", "batch", p=0.3, seed=1)
        return network.step(X, y, lr=1, lam=0.1), network.weights[0]

    gradient = weights[0] - stepped(weights[0])[1]
    assert ref.gradient_error(lambda W: stepped(W)[0], weights[0], gradient) < 1e-7


def test_evaluation_is_repeatable_and_sample_by_sample_but_training_is_not():
    X, y, weights = problem()
    network = ref.Network(weights, norm="batch", p=0.5)
    network.step(X, y, lr=0.1)
    assert_allclose(network.forward(X[:1]), network.forward(X)[:1])
    assert not np.allclose(network.forward(X, training=True), network.forward(X, training=True))


def test_early_stopping_restores_the_best_epoch_with_its_running_statistics():
    X, y, weights = problem(rows=60, widths=(4, 32, 3))  # random labels: any learning is overfitting
    network = ref.Network(weights, norm="batch", p=0.1)
    history = network.fit(X[:30], y[:30], X[30:], y[30:], epochs=200, batch_size=8, patience=5)
    assert len(history.val_losses) == history.kept_epoch + 5 < 200
    assert network.loss(X[30:], y[30:]) == min(history.val_losses) < history.val_losses[-1]


def test_without_patience_it_keeps_the_last_epoch_and_a_seed_repeats():
    X, y, weights = problem()
    first, second = (ref.Network(weights, p=0.2, seed=5).fit(X, y, X, y, epochs=7) for _ in range(2))
    assert first == second
    assert len(first.train_losses) == first.kept_epoch == 7


def test_huge_logits_give_a_finite_loss():
    assert ref.Network([[[1e4], [0]]]).loss([[1]], [1]) == 1e4
