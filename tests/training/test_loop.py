import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn, optim
from torch.utils.data import TensorDataset

from denge import DengeError
from denge.training.loop import first_batch, mean_loss, replayable, train

ONE = torch.ones(1, 1)


def unit_weight():
    model = nn.Linear(1, 1, bias=False)
    nn.init.ones_(model.weight)
    return model, optim.SGD(model.parameters(), lr=0.25)


@pytest.mark.parametrize(("steps", "count"), [(None, 2), (5, 5)])
def test_descends_a_parabola_as_the_closed_form_says(steps, count):
    model, optimizer = unit_weight()
    seen = []
    losses = train(model, [(ONE, 0 * ONE)] * 2, optimizer, loss=F.mse_loss, steps=steps, on_step=seen.append)
    assert losses == seen == [0.25**n for n in range(count)]


def test_a_non_finite_loss_ends_training_before_it_reaches_the_weights():
    model, optimizer = unit_weight()
    losses = train(model, [(ONE, 0 * ONE), (ONE, math.inf * ONE)], optimizer, loss=F.mse_loss, steps=9)
    assert (losses, model.weight.item()) == ([1, math.inf], 0.5)


def test_lbfgs_gets_its_closure():
    model, _ = unit_weight()
    train(model, [(ONE, 3 * ONE)], optim.LBFGS(model.parameters()), loss=F.mse_loss)
    assert model.weight.item() == pytest.approx(3)


def test_mean_loss_is_the_whole_set_loss_in_eval_mode_and_keeps_mixed_modes():
    model = nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2).eval(), nn.Dropout())
    x, y = torch.randn(10, 3), torch.randn(10, 2)
    value = mean_loss(model, [(x[:9], y[:9]), (x[9:], y[9:])], loss=F.mse_loss)
    assert [module.training for module in model] == [True, False, True]
    assert value == pytest.approx(F.mse_loss(model.eval()(x), y).item())


def test_an_endless_iterator_is_cut_at_the_limit():
    assert replayable(itertools.count(), limit=3) == [0, 1, 2]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (iter([ONE]), "only once"),
        (ONE, "one batch"),
        ({"x": ONE}, "one batch"),
        ((ONE, ONE), "one batch"),
        ([ONE, torch.zeros(1, dtype=torch.long)], "one batch"),
        (TensorDataset(ONE), "DataLoader"),
        (None, "NoneType"),
        ([], "no batches"),
    ],
)
def test_names_what_is_wrong_with_the_data(data, cause):
    with pytest.raises(DengeError, match=cause):
        first_batch(replayable(data))


def test_an_iterator_that_runs_out_is_an_error_not_a_short_run():
    model, optimizer = unit_weight()
    with pytest.raises(DengeError, match="used up"):
        train(model, iter([(ONE, ONE)]), optimizer, loss=F.mse_loss, steps=2)
