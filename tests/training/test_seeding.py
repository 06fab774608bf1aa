import random

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from denge.training.seeding import seeded


def draws(loader):
    return random.random(), np.random.rand(), torch.rand(1).item(), next(iter(loader)).tolist()


def test_repeats_inside_and_leaves_no_trace_outside():
    loader = DataLoader(range(50), batch_size=9, shuffle=True, generator=torch.Generator())
    with seeded(1, loader):
        expected = [draws(loader), draws(loader)]
    with seeded(1, loader):
        first = draws(loader)
        with pytest.raises(KeyboardInterrupt), seeded(2, loader):
            assert all(a != b for a, b in zip(draws(loader), first, strict=True))
            raise KeyboardInterrupt
        assert [first, draws(loader)] == expected


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_generator_repeats_and_is_put_back():
    before, results = torch.cuda.get_rng_state(), []
    for _ in range(2):
        with seeded(5):
            results.append(torch.rand(3, device="cuda"))
    assert torch.equal(*results)
    assert torch.equal(torch.cuda.get_rng_state(), before)
