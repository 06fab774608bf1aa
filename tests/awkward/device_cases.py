"""Every verb on the simulated device. `test_devices.py` runs this file."""

import pytest
import torch
import torch.nn.functional as F
from awkward.second_device import DEVICE, register
from cases.case import Net, dense, head, mlp
from torch import nn

import denge


@pytest.fixture(scope="module", autouse=True)
def second_device():
    yield register()


def rows():
    return torch.randn(32, 64), torch.randint(10, (32,))


def batch_on_the_cpu():
    layers = nn.Linear(64, 64, bias=False), nn.BatchNorm1d(64), nn.ReLU(), head()
    return nn.Sequential(*layers).to(DEVICE), *rows()


def zero_output_layer():
    x, y = rows()
    return nn.Sequential(dense(), nn.ReLU(), dense(64, 10, std=0.0)).to(DEVICE), x.to(DEVICE), y.to(DEVICE)


def lengths_left_on_the_cpu():
    class Reader(nn.Linear):
        def forward(self, x, lengths):
            packed = nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True)
            return super().forward(packed.data)[: len(x)]

    x, y = rows()
    return Reader(8, 10).to(DEVICE), (x.view(32, 8, 8).to(DEVICE), torch.full((32,), 8)), y.to(DEVICE)


def split_over_two_devices():
    x, y = rows()
    forward = lambda net, x: net.out(net.first(x).relu().to(DEVICE))
    return Net(forward, first=dense(), out=head().to(DEVICE)), x, y.to(DEVICE)


def split_with_the_device_first():
    x, y = rows()
    forward = lambda net, x: net.out(net.first(x.to(DEVICE)).relu().cpu())
    return Net(forward, first=dense().to(DEVICE), out=head()), x, y


each_setup = pytest.mark.parametrize(
    "setup",
    [
        batch_on_the_cpu,
        zero_output_layer,
        lengths_left_on_the_cpu,
        split_over_two_devices,
        split_with_the_device_first,
    ],
)


def devices(model):
    return [parameter.device for parameter in model.parameters()]


def test_the_device_refuses_what_a_real_one_would():
    with pytest.raises(TypeError, match="float64"):
        torch.ones(2).to(DEVICE).double()
    with pytest.raises(RuntimeError, match="two devices"):
        torch.ones(2).to(DEVICE) + torch.ones(2)


@each_setup
def test_check(setup):
    model, x, y = setup()
    report = denge.check(model, x, y, loss=F.cross_entropy)
    assert report.ok and report.layers


@each_setup
def test_init(setup):
    model, x, _ = setup()
    before = devices(model)
    assert all(change.changed for change in denge.init_(model, x))
    assert devices(model) == before


@each_setup
def test_fix(setup):
    model, x, y = setup()
    repair = denge.fix(model, [(x, y)], loss=F.cross_entropy, steps=20, progress=False)
    assert devices(repair.model) == devices(model) and repair.trials[0].final_loss < 10


@each_setup
def test_tune(setup):
    model, x, y = setup()
    tuned = denge.tune(model, [(x, y)], [(x, y)], loss=F.cross_entropy, trials=2, epochs=2, progress=False)
    assert devices(tuned.model) == devices(model) and tuned.best.state == "complete"


def test_watch():
    model, (x, y) = mlp(2, nn.ReLU).to(DEVICE), (tensor.to(DEVICE) for tensor in rows())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    with denge.watch(model, optimizer) as run:
        for _ in range(4):
            optimizer.zero_grad()
            (loss := F.cross_entropy(model(x), y)).backward()
            optimizer.step()
            run.log(train_loss=loss)
    assert [layer.signal > 0 for layer in run.report().layers] == [True] * 3
