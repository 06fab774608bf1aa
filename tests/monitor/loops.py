"""Ordinary training loops, and the models that the tests of watch run them on."""

import contextlib

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.modules import module as module_hooks
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

import denge


def network():
    hidden = nn.Linear(8, 32, bias=False), nn.BatchNorm1d(32), nn.ReLU(), nn.Dropout(0.2)
    return nn.Sequential(*hidden, nn.Linear(32, 2))


def batch(size=32, device="cpu"):
    inputs = torch.randn(size, 8, device=device)
    return inputs, inputs[:, :2].argmax(1)


def loss_on(model, size=32):
    inputs, targets = batch(size, next(model.parameters()).device)
    return F.cross_entropy(model(inputs), targets)


def sgd(model, rate=0.1, **settings):
    return torch.optim.SGD(model.parameters(), rate, **settings)


def steps(model, optimizer, run, count, loss_of=loss_on):
    for _ in range(count):
        optimizer.zero_grad()
        loss = loss_of(model)
        loss.backward()
        optimizer.step()
        if run is not None:
            run.log(train_loss=loss)


def validate(model, run):
    model.eval()
    with torch.no_grad():
        loss = loss_on(model, 256)
    if run is not None:
        run.log(val_loss=loss)


def epochs(model, optimizer, run, count=4, length=10):
    for _ in range(count):
        model.train()
        steps(model, optimizer, run, length)
        validate(model, run)


def watched(model, optimizer, count, loss_of=loss_on, **options):
    with denge.watch(model, optimizer, **options) as run:
        steps(model, optimizer, run, count, loss_of)
    return run.report()


def assert_same_with_and_without(build, loop):
    """`build()` gives a model and optimisers, and `loop(model, optimizers, run)` trains. Gives the report."""
    ends = []
    for watching in (False, True):
        torch.manual_seed(0)
        model, optimizer = build()
        with denge.watch(model, optimizer) if watching else contextlib.nullcontext() as run:
            loop(model, optimizer, run)
        models = model if isinstance(model, list) else [model]
        ends.append([*(each.state_dict() for each in models), torch.get_rng_state()])
    torch.testing.assert_close(ends[1], ends[0], rtol=0, atol=0, equal_nan=True)
    report = run.report()
    assert not [entry for entry in report.skipped if "stopped watching" in entry.reason]
    return report


def rules(report):
    return [finding.rule for finding in report.findings]


def global_hooks():
    tables = (
        module_hooks._global_forward_pre_hooks,
        module_hooks._global_forward_hooks,
        module_hooks._global_module_registration_hooks,
        _global_optimizer_pre_hooks,
        _global_optimizer_post_hooks,
    )
    return sum(map(len, tables)) + torch._C._len_torch_function_stack()
