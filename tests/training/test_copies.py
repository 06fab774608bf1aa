import threading

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from denge import DengeError
from denge.probe.outside_state import keeping_outside_state
from denge.training.copies import copy_model

BATCH = torch.arange(12.0).view(4, 3), torch.ones(4, 3)


def require_independent_loss(*arguments):
    with keeping_outside_state(*arguments):
        pass


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_copy_with_legacy_weight_norm_computes_the_same_and_trains_alone():
    model = nn.utils.weight_norm(nn.Linear(3, 3))
    twin = copy_model(model)
    output = twin(BATCH[0])
    assert torch.equal(output, model(BATCH[0]))
    output.sum().backward()
    assert twin.weight_v.grad is not None
    assert model.weight_v.grad is None


def test_names_what_stops_a_copy():
    model = nn.Linear(3, 3)
    model.guard = threading.Lock()
    with pytest.raises(DengeError, match=r"cannot be copied.*_thread\.lock"):
        copy_model(model)


def test_a_penalty_on_the_original_is_refused_and_the_same_through_step_is_not():
    model = nn.Linear(3, 3)
    with pytest.raises(DengeError, match=r"'weight'.*step="):
        require_independent_loss(model, BATCH, lambda out, y: F.mse_loss(out, y) + model.weight.norm(), None)
    require_independent_loss(model, BATCH, None, lambda m, batch: m(batch[0]).mean() + m.weight.norm())


def test_a_step_that_runs_the_original_is_refused_without_moving_its_statistics():
    model = nn.BatchNorm1d(3)
    with pytest.raises(DengeError, match="not the one outside"):
        require_independent_loss(model, BATCH, None, lambda _, batch: model(batch[0]).mean())
    assert not model.running_mean.any()


def test_lambdas_hooks_and_patched_methods_of_a_copy_use_the_copy():
    model = nn.Sequential(nn.Linear(3, 3))
    model.seen, forward = {}, model.forward
    model[0].register_forward_hook(lambda _, __, output: model.seen.update(last=output))
    model.doubled = lambda x, layer=model[0]: 2 * layer(x)
    model.forward = lambda x: forward(x) + model.doubled(x)
    twin = copy_model(model)
    twin(BATCH[0]).sum().backward()
    assert (list(twin.seen), model.seen) == (["last"], {})
    assert twin[0].bias.grad.tolist() == [12, 12, 12]
    assert model[0].bias.grad is None
