import pytest
import torch
from torch import nn, optim

from denge import DengeError
from denge.training.copies import copy_model
from denge.training.optimizers import optimizer_for


def two_layers():
    return nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3), nn.Linear(3, 1))


@pytest.mark.parametrize("kind", [optim.SGD, optim.Adam, optim.AdamW, optim.RMSprop, optim.Adagrad])
def test_a_copy_trains_exactly_as_the_original_would(kind):
    model = two_layers()
    groups = [{"params": model[0].named_parameters(), "lr": 0.3}, {"params": model[2].named_parameters("2")}]
    original = kind(groups, lr=0.01, weight_decay=0.2)
    twin = copy_model(model)
    inputs = torch.randn(5, 3)
    for network, optimizer in ((twin, optimizer_for(twin, model, original)), (model, original)):
        for _ in range(3):
            network(inputs).square().mean().backward()
            optimizer.step()
    torch.testing.assert_close(twin.state_dict(), model.state_dict(), rtol=0, atol=0)


def test_a_warm_up_does_not_lend_its_rate_of_zero():
    model = two_layers()
    original = optim.SGD(model.parameters(), lr=0.1)
    optim.lr_scheduler.LambdaLR(original, lambda step: step / 100)
    assert optimizer_for(copy_model(model), model, original).param_groups[0]["lr"] == 0.1


def test_new_parameters_join_the_first_group():
    model = two_layers()
    twin = copy_model(model).append(nn.LayerNorm(1))
    optimizer = optimizer_for(twin, model, optim.SGD(model.parameters()))
    assert set(optimizer.param_groups[0]["params"]) == set(twin.parameters())


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda model: "adam", "gave a str"),
        (lambda model: lambda params: optim.SGD(model.parameters()), "optimises the original"),
        (lambda model: optim.SGD(two_layers().parameters()), "none of this model's"),
    ],
)
def test_refuses_an_optimiser_that_would_not_train_the_copy(make, cause):
    model = two_layers()
    with pytest.raises(DengeError, match=cause):
        optimizer_for(copy_model(model), model, make(model))
