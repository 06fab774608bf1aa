"""Every verb, on drawn batch containers and models with state."""

import pickle
import random
from contextlib import nullcontext

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from awkward.containers import CONTAINERS, built
from cases.state import bits, state_of, values_of
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import denge

WIDTH = 8


class Schedule:
    __slots__ = ("calls", "history", "total")

    def __init__(self):
        self.calls, self.history, self.total = 0, {"sizes": []}, np.zeros(2)


class Scheduled(nn.Module):
    def __init__(self):
        super().__init__()
        self.schedule = Schedule()

    def forward(self, x):
        self.schedule.calls += 1
        self.schedule.history["sizes"].append(len(x))
        self.schedule.total += 1
        return x * (1 + 1 / self.schedule.calls)

    def state(self):
        return pickle.dumps(self.schedule)


class Noisy(nn.Module):
    def __init__(self):
        super().__init__()
        self.sources = torch.Generator(), np.random.default_rng(0), np.random.RandomState(0), random.Random(0)

    def forward(self, x):
        gain = 1 + sum(source.random() for source in self.sources[1:]) / 100
        return gain * x + torch.randn(x.shape, generator=self.sources[0]) / 100

    def state(self):
        return bits(self.sources[0].get_state()), pickle.dumps(self.sources[1:])


class Growing(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("peaks", torch.zeros(1), persistent=False)

    def forward(self, x):
        self.peaks.resize_(len(self.peaks) + 1).fill_(x.detach().max())
        return x


class Criterion(nn.Module):
    """Has a parameter and a buffer of its own."""

    def __init__(self):
        super().__init__()
        self.temperature = nn.Parameter(torch.ones(()))
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, output, targets):
        self.calls += 1
        return F.cross_entropy(output / self.temperature, targets) + 0.01 * self.calls.item()


PARTS = [Scheduled, Noisy, Growing, nn.Tanh, lambda: nn.BatchNorm1d(WIDTH), lambda: nn.Dropout(0.2)]


class Model(nn.Sequential):
    """Takes the whole batch, and writes into it."""

    def forward(self, batch):
        assert type(batch) is self.expected
        return super().forward(self.read(batch)[0].mul_(2))


class Setup:
    def __init__(self, container, parts):
        torch.manual_seed(0)
        pack, self.read = container
        self.data = [pack(torch.randn(12, WIDTH), torch.randint(3, (12,))) for _ in range(2)]
        self.model = Model(nn.Linear(WIDTH, WIDTH), *(part() for part in parts), nn.Linear(WIDTH, 3))
        self.model.expected, self.model.read = type(self.data[0]), self.read
        self.criterion = criterion = Criterion()
        self.generators = shuffler, mixer = torch.Generator(), np.random.default_rng(0)

        def step(model, batch):
            order = torch.randperm(12, generator=shuffler)
            return criterion(model(batch)[order], container[1](batch)[1][order]) + mixer.random() / 100

        self.step = step

    def state(self):
        return {
            "model": state_of(self.model),
            "parts": [part.state() for part in self.model if hasattr(part, "state")],
            "loss": state_of(self.criterion),
            "generators": (bits(self.generators[0].get_state()), pickle.dumps(self.generators[1])),
            "data": [bits(tensor) for batch in self.data for tensor in self.read(batch)],
            "constructors": dict(built),
        }


def check(setup):
    return denge.check(setup.model, setup.data[0], step=setup.step).to_dict()


def fix(setup):
    repair = denge.fix(setup.model, setup.data, step=setup.step, steps=20, progress=False)
    return repair.trials, values_of(repair.model)


def tune(setup):
    options = {"step": setup.step, "trials": 2, "epochs": 1, "progress": False}
    tuned = denge.tune(setup.model, setup.data[:1], setup.data[1:], **options)
    return tuned.trials, values_of(tuned.model)


drawn = given(container=st.sampled_from(CONTAINERS), parts=st.lists(st.sampled_from(PARTS), max_size=4))
repeatable = settings(max_examples=15, deadline=None, derandomize=True, database=None)


@pytest.mark.parametrize("container", CONTAINERS)
def test_check_leaves_no_trace_with_any_container(container):
    setup = Setup(container, PARTS)
    before = setup.state()
    assert check(setup)["layers"]
    assert setup.state() == before


@pytest.mark.parametrize("verb", [check, fix, tune])
@repeatable
@drawn
def test_a_verb_leaves_no_trace_and_repeats(verb, container, parts):
    setup = Setup(container, parts)
    before = setup.state()
    result = verb(setup)
    assert setup.state() == before
    assert verb(setup) == result


@repeatable
@drawn
def test_init_changes_the_parameters_alone(container, parts):
    def state():
        everything = setup.state()
        values = everything["model"].pop("values")
        return everything, {name: values[name] for name, _ in setup.model.named_buffers()}

    setup = Setup(container, parts)
    before, weights = state(), bits(setup.model[0].weight)
    denge.init_(setup.model, (setup.data[0],), seed=0)
    assert state() == before and bits(setup.model[0].weight) != weights


@repeatable
@drawn
def test_watch_does_not_change_the_run(container, parts):
    def trained(watching):
        setup = Setup(container, parts)
        optimizer = torch.optim.SGD(setup.model.parameters(), lr=0.01)
        with watching(setup.model, optimizer):
            for batch in setup.data:
                optimizer.zero_grad()
                setup.step(setup.model, batch).backward()
                optimizer.step()
        state = setup.state()
        return state["model"]["values"], state["parts"], state["generators"], state["data"]

    assert trained(denge.watch) == trained(lambda model, optimizer: nullcontext())
