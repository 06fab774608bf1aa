import io
import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from denge import DengeError
from denge.training.early_stopping import EarlyStopping


def fill(model, value):
    for tensor in model.state_dict().values():
        tensor.fill_(value)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.floats(), min_size=1, max_size=12).filter(lambda xs: any(map(math.isfinite, xs))))
def test_restores_the_weights_and_buffers_of_the_first_lowest_finite_loss(losses):
    models = [nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2)), nn.Linear(1, 1)]
    stopping = EarlyStopping(models, patience=None)
    for epoch, value in enumerate(losses):
        for model in models:
            fill(model, epoch)
        assert not stopping.update(value)
    fill(models[0], -1)
    stopping.restore_best()
    best = losses.index(min(filter(math.isfinite, losses)))
    assert stopping.best_epoch == best
    assert all((tensor == best).all() for model in models for tensor in model.state_dict().values())


def test_small_falls_add_up_to_progress_and_their_weights_are_kept():
    stopping = EarlyStopping(nn.Linear(1, 1), patience=3, min_delta=0.1)
    stops = [stopping.update(value) for value in (1.0, 0.96, 0.92, 0.88, 0.87, 0.86, 0.85)]
    assert stops == [False] * 6 + [True]
    assert stopping.best_epoch == 6


def test_nan_uses_up_the_patience_and_leaves_nothing_to_restore():
    stopping = EarlyStopping(nn.Linear(1, 1), patience=2)
    assert [stopping.update(torch.tensor(math.nan, requires_grad=True)) for _ in range(2)] == [False, True]
    with pytest.raises(DengeError, match="no finite validation loss"):
        stopping.restore_best()


def test_resumes_from_a_checkpoint_loaded_without_pickled_code():
    first, second = nn.BatchNorm1d(2), nn.BatchNorm1d(2)
    before = EarlyStopping(first, patience=2)
    fill(first, 7)
    before.update(0.5)
    before.update(0.6)
    file = io.BytesIO()
    torch.save(before.state_dict(), file)
    after = EarlyStopping(second, patience=2)
    after.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert after.update(0.55)
    after.restore_best()
    assert (after.best_epoch, second.running_mean[0].item()) == (0, 7)


def test_a_state_of_version_1_keeps_opening():
    model = nn.Linear(1, 1, bias=False)
    stopping = EarlyStopping(model, patience=2)
    state = {"version": 1, "best_loss": 0.5, "best_epoch": 3, "epochs": 5, "epochs_waited": 1}
    weights = {"weight": torch.tensor([[2.0]])}
    stopping.load_state_dict(state | {"loss_at_last_progress": 0.5, "best_states": [weights]})
    assert stopping.update(0.6)
    stopping.restore_best()
    assert model.weight.item() == 2
    with pytest.raises(DengeError, match="upgrade"):
        stopping.load_state_dict(stopping.state_dict() | {"version": 2})


def test_restores_the_shards_of_fsdp2(tmp_path):
    from torch import distributed
    from torch.distributed.fsdp import fully_shard

    distributed.init_process_group("gloo", init_method=(tmp_path / "store").as_uri(), rank=0, world_size=1)
    try:
        model = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 1))
        fully_shard(model, mesh=distributed.init_device_mesh("cpu", (1,)))
        inputs, stopping = torch.randn(4, 3), EarlyStopping(model)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        with torch.no_grad():
            best = model(inputs)
        stopping.update(1.0)
        model(inputs).sum().backward()
        optimizer.step()
        assert not torch.equal(model(inputs), best)
        stopping.restore_best()
        assert torch.equal(model(inputs), best)
    finally:
        distributed.destroy_process_group()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_weights_are_kept_off_the_gpu():
    model = nn.Linear(2, 2).cuda()
    best, stopping = model.weight.clone(), EarlyStopping(model)
    stopping.update(1.0)
    fill(model, 0)
    stopping.restore_best()
    assert torch.equal(model.weight, best)
    assert stopping.state_dict()["best_states"][0]["weight"].is_cpu


@pytest.mark.parametrize("arguments", [{"model": 5}, {"model": []}, {"patience": 0}, {"min_delta": -1}])
def test_refuses_bad_settings(arguments):
    with pytest.raises(DengeError, match=next(iter(arguments))):
        EarlyStopping(**{"model": nn.Linear(1, 1)} | arguments)
