import pytest
import torch
from tabular.in_turn import train_alone

from denge.tabular import network
from denge.tabular.candidates import Candidate, spread_candidates
from denge.tabular.stack import PATIENCE, Stack, train_stack


def start(outputs):
    parameters = network.initial_parameters(7, 4, torch.zeros(outputs), torch.Generator().manual_seed(0))
    return [tensor.double() for tensor in parameters]


@pytest.mark.parametrize("outputs", [1, 3])
def test_each_network_of_a_stack_learns_as_it_does_alone_also_when_others_leave(outputs):
    candidates, features = spread_candidates(6, seed=0), torch.randn(30, 16, 7).double()
    targets = features[..., :3].argmax(2) if outputs == 3 else features[..., 0] * features[..., 6]
    batches = list(zip(features, targets, torch.rand(30, 2, 64, 16).double(), strict=True))
    stack, staying = Stack(start(outputs), candidates, 4), torch.tensor([0, 2, 3, 5])
    losses = [stack.step(*batch)[staying] for batch in batches[:10]]
    stack.keep(staying)
    losses += [stack.step(*batch) for batch in batches[10:]]
    assert {candidates[index].bins for index in staying} == {True, False}
    for place, index in enumerate(staying):
        alone, averages = train_alone(start(outputs), candidates[index], 4, batches)
        assert [loss[place].item() for loss in losses] == pytest.approx(alone, rel=1e-6)
        for stacked, average in zip(stack.averages, averages, strict=True):
            torch.testing.assert_close(stacked[place].view_as(average), average, rtol=1e-5, atol=1e-7)


def test_each_candidate_is_kept_at_its_own_best_epoch():
    features = torch.randn(160, 7).double()
    targets, split = features[:, 0] + torch.randn(160), (torch.arange(60), torch.arange(60, 160))
    candidates = [Candidate(rate, 0.0, 0.0, bins=False) for rate in (0.03, 0.0005)]
    stack = Stack(start(1), candidates, 4)
    best = train_stack(stack, features, targets, split, 300, torch.Generator().manual_seed(0))
    assert 0 < best.epochs[0] < best.epochs[1] - PATIENCE < 300 - 2 * PATIENCE
    errors = network.forward(best.parameters, features[60:])[:, 0] - targets[60:]
    torch.testing.assert_close(errors.square().mean(1), best.val_losses)
