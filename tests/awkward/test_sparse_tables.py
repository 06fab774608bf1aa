"""A large sparse embedding is neither copied nor read in full, and is still restored."""

import pytest
import torch
import torch.nn.functional as F
from cases.state import state_of
from timing import peak_bytes
from torch import nn

import denge

ROWS = 200_000


def model_with(**options):
    return nn.Sequential(nn.Embedding(ROWS, 16, sparse=True, **options), nn.Flatten(), nn.Linear(64, 10))


def batch():
    return torch.randint(ROWS, (128, 4)), torch.randint(10, (128,))


def test_check_allocates_a_small_part_of_the_table():
    model, (x, y) = model_with(), batch()
    assert peak_bytes(lambda: denge.check(model, x, y, loss=F.cross_entropy)) < model[0].weight.nbytes / 10


def test_the_rows_in_use_give_the_tables_figures():
    model, (x, y) = model_with(), batch()
    row = denge.check(model, x, y, loss=F.cross_entropy).layers[0]
    F.cross_entropy(model(x), y).backward()
    assert row.weight_std == pytest.approx(model[0].weight.std().item(), rel=0.03)
    assert row.gradient == pytest.approx(model[0].weight.grad.to_dense().norm().item(), rel=1e-4)


@pytest.mark.parametrize("shared", [False, True])
def test_a_table_that_the_forward_pass_rewrites_is_restored(shared):
    model, (x, y) = model_with(max_norm=1.0), batch()
    before = state_of(model.share_memory() if shared else model)
    denge.check(model, x, y, loss=F.cross_entropy)
    assert state_of(model) == before


def test_init_writes_the_table():
    model = model_with()
    nn.init.zeros_(model[0].weight)
    address = model[0].weight.data_ptr()
    denge.init_(model, batch()[0])
    assert model[0].weight.data_ptr() == address
    assert model[0].weight.std().item() == pytest.approx(1, rel=0.01)
