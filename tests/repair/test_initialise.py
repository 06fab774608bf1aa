import copy
import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from cases import sound, sound_designs
from cases.case import Net, head, mlp
from cases.state import state_of, values_of
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune
from transformers.pytorch_utils import Conv1D

import denge
from denge import DengeError
from denge.repair.draws import Draw, draw
from denge.repair.schemes import SCHEMES


class Doubled(nn.Module):
    def forward(self, weight):
        return 2 * weight

    def right_inverse(self, weight):
        return weight / 2


def old_weight_norm(layer):
    with pytest.warns(FutureWarning):
        return nn.utils.weight_norm(layer)


def matrix(*shape):
    return nn.Parameter(torch.randn(shape))


LAYERS = {
    "linear": (lambda: nn.Linear(200, 50), (200,)),
    "conv": (lambda: nn.Conv2d(16, 48, 3), (16, 12, 12)),
    "grouped": (lambda: nn.Conv1d(64, 128, 5, groups=8), (64, 30)),
    "transposed": (lambda: nn.ConvTranspose2d(64, 16, 4, stride=2, padding=2), (64, 9, 9)),
    "Conv1D": (lambda: Conv1D(300, 40), (40,)),
    "x @ w": (lambda: Net(lambda net, x: x @ net.w + net.b, w=matrix(200, 30), b=matrix(30)), (200,)),
    "x @ w.T": (lambda: Net(lambda net, x: x @ net.w.T, w=matrix(30, 200)), (200,)),
    "einsum": (lambda: Net(lambda net, x: torch.einsum("bi,io->bo", x, net.w), w=matrix(200, 30)), (200,)),
    "scaled": (lambda: Net(lambda net, x: F.linear(x, net.w * 0.01), w=matrix(30, 200)), (200,)),
    "weight norm": (lambda: parametrizations.weight_norm(nn.Linear(200, 50)), (200,)),
    "old weight norm": (lambda: old_weight_norm(nn.Conv1d(40, 50, 3)), (40, 9)),
    "parametrised": (
        lambda: parametrize.register_parametrization(nn.Linear(200, 50), "weight", Doubled()),
        (200,),
    ),
}


@pytest.mark.parametrize(("scheme", "variance"), [("xavier", 1), ("he", 2), ("orthogonal", 1), ("data", 1)])
@pytest.mark.parametrize("kind", LAYERS)
def test_a_scheme_gives_its_variance_whatever_the_layout(kind, scheme, variance):
    build, shape = LAYERS[kind]
    layer, inputs = build(), torch.randn(128, *shape)
    denge.init_(layer, inputs, scheme)
    assert layer(inputs).square().mean().item() == pytest.approx(variance, rel=0.1)


@pytest.mark.parametrize("shape", [(3, 3), (2, 5), (5, 2), (1, 1)])
def test_orthogonal_draws_are_orthogonal_and_favour_no_direction(shape):
    how, generator = Draw(max(shape) ** -0.5, orthogonal=True), torch.Generator().manual_seed(0)
    drawn = torch.stack([draw(torch.Size(shape), how, generator, torch.device("cpu")) for _ in range(2000)])
    assert (torch.linalg.svdvals(drawn) - 1).abs().max() < 1e-5
    assert drawn.mean(0).abs().max() < 0.06
    assert (drawn.square().mean(0) * max(shape) - 1).abs().max() < 0.1


def test_glorot_matches_pytorch_and_takes_the_true_fan_out_of_a_grouped_convolution():
    plain, grouped = nn.Linear(300, 100), nn.Conv1d(64, 128, 5, groups=8)
    denge.init_(plain, torch.randn(4, 300), "glorot")
    denge.init_(grouped, torch.randn(4, 64, 9), "glorot")
    expected = nn.init.xavier_normal_(torch.empty(100, 300)).std().item()
    assert plain.weight.std().item() == pytest.approx(expected, rel=0.03)
    assert grouped.weight.std().item() == pytest.approx(math.sqrt(2 / (8 * 5 + 16 * 5)), rel=0.03)


def test_orthogonal_takes_its_gain_from_the_activation_that_is_really_applied():
    model = Net(lambda net, x: net.b(F.relu(net.a(x))).tanh(), b=nn.Linear(32, 32), a=nn.Linear(32, 32))
    denge.init_(model, torch.randn(4, 32), "orthogonal")
    torch.testing.assert_close(model.a.weight @ model.a.weight.T, 2 * torch.eye(32), atol=1e-4, rtol=0)
    torch.testing.assert_close(model.b.weight @ model.b.weight.T, torch.eye(32), atol=1e-4, rtol=0)


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(
    widths=st.lists(st.integers(4, 40), min_size=2, max_size=8),
    activation=st.sampled_from([nn.ReLU, nn.Tanh, nn.Sigmoid, nn.GELU]),
    scale=st.sampled_from([0.01, 1.0, 255.0]),
)
def test_data_centres_and_scales_every_layer(widths, activation, scale):
    layers = [nn.Linear(*pair) for pair in itertools.pairwise(widths)]
    model = nn.Sequential(*(part for layer in layers for part in (layer, activation(), nn.Dropout(0.3))))
    x = scale * torch.rand(64, widths[0])
    denge.init_(model, x, "data")
    for layer in layers:
        output = layer(x)
        assert output.mean(0).abs().max() < 1e-3
        assert output.std(correction=0).item() == pytest.approx(1, rel=1e-3)
        x = activation()(output)


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(
    widths=st.lists(st.integers(2, 21), min_size=3, max_size=12),
    activation=st.sampled_from([nn.ReLU, nn.LeakyReLU, nn.GELU, nn.SiLU]),
)
def test_mirrored_starts_as_a_linear_map(widths, activation):
    layers = [nn.Linear(*pair) for pair in itertools.pairwise(widths)]
    model = nn.Sequential(*(part for layer in layers for part in (layer, activation())))[:-1].double()
    a, b = torch.randn(2, 32, widths[0], dtype=torch.float64)
    denge.init_(model, a, "mirrored")
    torch.testing.assert_close(model(a - 2 * b), model(a) - 2 * model(b), atol=1e-5, rtol=1e-5)
    assert model(a).square().mean().item() == pytest.approx(1, rel=1e-3)


def test_mirrored_convolutions_stay_linear_through_pooling_and_flattening():
    body = nn.Conv2d(1, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 6, 3, padding=1), nn.ReLU(), nn.AvgPool2d(2)
    model = nn.Sequential(*body, nn.Flatten(), nn.Linear(96, 10))
    a, b = torch.randn(2, 16, 1, 8, 8)
    denge.init_(model, a, "mirrored")
    torch.testing.assert_close(model(a + b), model(a) + model(b), atol=1e-4, rtol=1e-4)


def test_auto_keeps_a_residual_stream_steady_and_starts_the_output_unsure():
    block = lambda: Net(lambda net, x: x + net.b(F.relu(net.a(x))), a=nn.Linear(64, 64), b=nn.Linear(64, 64))
    model, x = nn.Sequential(*(block() for _ in range(50)), head()), torch.randn(256, 64)
    denge.init_(model, x)
    assert (model[0](x) - x).std().item() == pytest.approx(1 / 50, rel=0.01)
    assert model[:-1](x).std().item() == pytest.approx(1, rel=0.05)
    assert F.cross_entropy(model(x), torch.randint(10, (256,))).item() == pytest.approx(
        math.log(10), abs=0.25
    )


def test_auto_turns_a_branch_down_by_the_norm_that_ends_it():
    case = sound_designs.resnet_with_in_place_sums()
    denge.init_(case.model, case.inputs)
    block = case.model[2]
    assert block.first[1].weight.eq(1).all() and torch.allclose(block.second[1].weight, torch.tensor(1 / 9))


@pytest.mark.parametrize(
    "entry",
    [
        entry
        for entry in (*sound.CASES, *sound_designs.CASES)
        if "step" not in entry.build.__code__.co_varnames
    ],
    ids=lambda entry: entry.build.__name__,
)
def test_auto_leaves_any_sound_design_sound(entry):
    case = entry.build()
    before = state_of(case.model, case.inputs)
    changes = denge.init_(case.model, case.inputs, seed=0)
    after = state_of(case.model, case.inputs)
    assert any(change.changed for change in changes) == (after.pop("values") != before.pop("values"))
    assert after == before
    assert case.check().ok, case.check()


@pytest.mark.parametrize("scheme", SCHEMES)
def test_frozen_tied_and_padding_weights_keep_what_makes_them_so(scheme):
    model = nn.Sequential(
        nn.Embedding(50, 16, padding_idx=3), nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 50)
    )
    model[3].weight = model[0].weight
    model[1].weight.requires_grad_(False)
    before = values_of(model)
    changes = denge.init_(model, torch.randint(50, (8, 5)), scheme)
    assert model[3].weight is model[0].weight and values_of(model)["0.weight"] != before["0.weight"]
    assert not model[0].weight[3].any()
    assert values_of(model)["1.weight"] == before["1.weight"]
    assert "left: weight is frozen" in str(changes)


def test_only_limits_it_to_these_modules():
    model = nn.Sequential(mlp(2, nn.ReLU), nn.BatchNorm1d(10), nn.Linear(10, 3))
    before = values_of(model)
    denge.init_(model, torch.randn(32, 64), only=["0.2", "2"])
    changed = {name for name, value in values_of(model).items() if value != before[name]}
    assert changed == {"0.2.weight", "0.2.bias", "2.weight", "2.bias"}


def test_what_cannot_be_set_is_listed():
    normed = parametrizations.spectral_norm(nn.Linear(8, 8))
    model = Net(
        lambda net, x: net.normed(x) + net.token, normed=normed, token=matrix(4, 8), spare=nn.Linear(2, 2)
    )
    left = {
        change.where: change.what for change in denge.init_(model, torch.randn(4, 8)) if not change.changed
    }
    assert "own scale" in str(denge.init_(model, torch.randn(4, 8)))
    assert "token" in left[""] and "not seen in use" in left["spare"]


def test_a_pruned_layer_keeps_its_mask():
    layer, x = prune.random_unstructured(nn.Linear(64, 64), "weight", 0.75), torch.randn(64, 64)
    denge.init_(layer, x, "data")
    assert (layer.weight == 0).float().mean() == 0.75
    assert layer(x).std().item() == pytest.approx(1, rel=0.01)


def test_a_seed_repeats_it_and_without_one_it_follows_pytorch():
    def values(global_seed, seed):
        torch.manual_seed(global_seed)
        fresh = copy.deepcopy(model)
        denge.init_(fresh, x, seed=seed)
        return values_of(fresh)

    model, x = mlp(2, nn.ReLU), torch.randn(16, 64)
    assert values(1, 5) == values(2, 5) != values(1, 6)
    assert values(1, None) == values(1, None) != values(2, None)


def test_a_batch_of_one_and_weights_of_nan_are_no_obstacle():
    model = nn.Sequential(nn.Linear(64, 64), nn.BatchNorm1d(64), nn.ReLU(), head())
    for parameter in model.parameters():
        nn.init.constant_(parameter, torch.nan)
    denge.init_(model, torch.randn(1, 64))
    assert all(parameter.isfinite().all() for parameter in model.parameters())


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        (torch.full((8, 64), torch.nan), {}, "NaN or infinity"),
        (torch.randn(8, 63), {}, "Layer 0"),
        (torch.randn(8, 64), {"scheme": "hee"}, "Did you mean 'he'"),
        (torch.randn(8, 64), {"only": ["nowhere"]}, "not a module"),
    ],
)
def test_a_failure_leaves_the_model_as_it_was(inputs, options, message):
    model = nn.Sequential(nn.Linear(64, 64), nn.BatchNorm1d(64), nn.ReLU(), head())
    before = state_of(model)
    with pytest.raises(DengeError, match=message):
        denge.init_(model, inputs, seed=0, **options)
    assert state_of(model) == before


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("scheme", SCHEMES)
def test_cuda_gets_the_weights_of_the_cpu(scheme):
    on_cpu, on_gpu, x = mlp(8, nn.ReLU), mlp(8, nn.ReLU).cuda(), torch.randn(64, 64)
    for model in (on_cpu, on_gpu):
        denge.init_(model, x, scheme, seed=0)
    torch.testing.assert_close(on_gpu.cpu().state_dict(), on_cpu.state_dict(), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
@pytest.mark.parametrize("fused", [True, False])
def test_a_stack_of_recurrent_layers_keeps_its_signal(kind, fused):
    def through(layers, x):
        for layer in layers:
            x = layer(x)[0]
        return x

    layers = nn.ModuleList([kind(32, 32, 8)] if fused else [kind(32, 32) for _ in range(8)])
    one, x = kind(32, 32), torch.randn(12, 64, 32)
    denge.init_(Net(lambda net, x: through(net.layers, x), layers=layers), x)
    denge.init_(one, x)
    assert 0.6 < through(layers, x).std() / one(x)[0].std() < 1.6
