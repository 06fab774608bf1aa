import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations

from denge import DengeError
from denge.training.decay import decay_groups


def hand_written(eps=None, **shapes):
    module = nn.Module()
    module.eps = eps
    for name, shape in shapes.items():
        module.register_parameter(name, nn.Parameter(torch.randn(shape)))
    return module


@pytest.mark.parametrize(
    ("model", "decayed"),
    [
        (nn.Linear(4, 1), {"weight"}),
        (nn.Linear(1, 4), {"weight"}),
        (nn.LazyLinear(4), {"weight"}),
        (nn.Conv2d(4, 4, 1, groups=4), {"weight"}),
        (nn.Embedding(5, 3), {"weight"}),
        (nn.LSTM(1, 3), {"weight_ih_l0", "weight_hh_l0"}),
        (nn.MultiheadAttention(4, 2, add_bias_kv=True), {"in_proj_weight", "out_proj.weight"}),
        (parametrizations.weight_norm(nn.Conv1d(3, 4, 3)), {"parametrizations.weight.original1"}),
        (parametrizations.spectral_norm(nn.Linear(3, 1)), {"parametrizations.weight.original"}),
        (nn.BatchNorm2d(4), set()),
        (nn.LazyBatchNorm2d(), set()),
        (nn.LayerNorm((4, 3, 3)), set()),
        (nn.RMSNorm((4, 3)), set()),
        (nn.PReLU(4), set()),
        (hand_written(weight=(8,)), set()),
        (hand_written(weight=(1, 8, 1, 1), shift=(8, 1, 1)), set()),
        (hand_written(eps=1e-5, g=(8, 3, 3), b=(8, 3, 3)), set()),
        (hand_written(eps=1e-5, cosine_classifier=(8, 3)), {"cosine_classifier"}),
        (hand_written(norm_bias=(8, 3)), {"norm_bias"}),
        (hand_written(w1=(3, 8), b1=(1, 8), w2=(8, 1), b2=(1, 1)), {"w1", "w2"}),
    ],
)
def test_decays_what_mixes_features(model, decayed):
    names = {id(parameter): name for name, parameter in model.named_parameters()}
    with_decay, without = ({names[id(p)] for p in group["params"]} for group in decay_groups(model, 0.1))
    assert with_decay == decayed
    assert without == set(names.values()) - decayed


def test_adamw_shrinks_a_tied_weight_once_and_nothing_else():
    model = nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 3), nn.LayerNorm(3), nn.Linear(3, 5))
    model[3].weight = model[0].weight
    model[1].requires_grad_(False)
    before = {name: parameter.clone() for name, parameter in model.named_parameters()}
    optimizer = torch.optim.AdamW(decay_groups(model, 0.5), lr=0.1)
    for parameter in model.parameters():
        parameter.grad = torch.zeros_like(parameter)
    optimizer.step()
    for name, parameter in model.named_parameters():
        torch.testing.assert_close(parameter, before[name] * (0.95 if name == "0.weight" else 1))


@pytest.mark.parametrize(
    ("model", "decay", "cause"),
    [
        (nn.Linear(1, 1).parameters(), 0.1, "itself"),
        (nn.Linear(1, 1), -1, "0 or more"),
        (nn.ReLU(), 0, "no train"),
    ],
)
def test_refuses_bad_input(model, decay, cause):
    with pytest.raises(DengeError, match=cause):
        decay_groups(model, decay)
