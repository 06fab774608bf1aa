import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from cases import mistakes
from cases.case import Net, dense, head, mlp, on_digits
from cases.state import bits, state_of
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import denge
from denge import DengeError


class Counter(nn.Module):
    """Changes a buffer, a plain attribute and every random generator."""

    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))
        self.seen = []

    def forward(self, x):
        self.calls = self.calls + 1
        self.seen.append(len(x))
        return x * (1 + 0.01 * random.random() + 0.01 * np.random.rand())


def zeros():
    return dense(16, 16, std=0.0)


PARTS = [
    lambda: nn.Linear(16, 16),
    lambda: nn.Linear(16, 16).requires_grad_(False),
    lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(16, 16)),
    lambda: nn.utils.spectral_norm(nn.Linear(16, 16)),
    lambda: nn.BatchNorm1d(16),
    lambda: nn.BatchNorm1d(16, momentum=None).eval(),
    lambda: nn.LayerNorm(16),
    lambda: nn.LeakyReLU(inplace=True),
    lambda: nn.Dropout(0.3),
    lambda: nn.RReLU(),
    zeros,
    Counter,
]


@settings(max_examples=80, deadline=None, derandomize=True, database=None)
@given(
    parts=st.lists(st.sampled_from(PARTS), max_size=6),
    error=st.sampled_from([None, RuntimeError, KeyboardInterrupt]),
    calls_before_the_error=st.integers(0, 2),
    in_eval=st.booleans(),
    trained=st.booleans(),
)
def test_check_leaves_no_trace(parts, error, calls_before_the_error, in_eval, trained):
    fuse = []

    def maybe_raise(net, x):
        if fuse and not fuse.pop():
            raise error("half-way")
        return x

    model = nn.Sequential(*(part() for part in parts), Net(maybe_raise), nn.Linear(16, 4))
    inputs, targets = torch.randn(12, 16), torch.randint(4, (12,))
    optimizer = torch.optim.Adam(model.parameters())
    if trained:
        F.cross_entropy(model(inputs.clone()), targets).backward()
        optimizer.step()
    if in_eval:
        model.eval()
    fuse += [False] + [True] * calls_before_the_error if error else []

    def everything():
        seen = [list(module.seen) for module in model if isinstance(module, Counter)]
        moments = [bits(tensor) for state in optimizer.state.values() for tensor in state.values()]
        return state_of(model, inputs, targets), seen, moments

    before = everything()
    try:
        denge.check(model, inputs, targets, loss=F.cross_entropy, optimizer=optimizer)
        assert not error or calls_before_the_error
    except (DengeError, KeyboardInterrupt):
        assert error
    assert everything() == before


def test_a_graph_that_the_caller_holds_stays_usable():
    case = on_digits(mistakes.with_batchnorm())
    loss = case.loss(case.model(case.inputs), case.targets)
    expected = torch.autograd.grad(loss, case.model[0].weight, retain_graph=True)[0]
    case.check()
    loss.backward()
    assert torch.equal(case.model[0].weight.grad, expected)


def test_the_same_seed_gives_the_same_report():
    model, inputs = nn.Sequential(dense(), nn.ReLU(), nn.Dropout(0.5), head()), torch.randn(32, 64)
    first, again, other = (denge.check(model, inputs, seed=seed).to_dict() for seed in (1, 1, 2))
    assert first == again != other


def test_the_layer_table_agrees_with_plain_pytorch():
    case = on_digits(mlp(3, nn.ReLU))
    rows = case.check().layers
    case.loss(case.model(case.inputs), case.targets).backward()
    assert [row.path for row in rows] == ["0", "2", "4", "6"]
    for row in rows:
        output = case.model[: int(row.path) + 1](case.inputs)
        assert row.std == pytest.approx(output.std(correction=0).item(), rel=1e-4)
        assert row.signal == pytest.approx(output.var(0, correction=0).mean().sqrt().item(), rel=1e-4)
        assert row.gradient == pytest.approx(case.model[int(row.path)].weight.grad.norm().item(), rel=1e-4)


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")])
def test_the_callers_context_does_not_change_the_verdict(context):
    sound, faulty = on_digits(mlp(3, nn.ReLU)), mistakes.relu_with_xavier()
    with context():
        assert sound.check().ok
        assert faulty.check().findings[0].rule == "vanishing-signal"


def test_a_compiled_model_is_seen_into():
    case = mistakes.negative_bias_before_functional_relu()
    case.model = torch.compile(case.model, backend="eager")
    finding = case.check().findings[0]
    assert (finding.rule, finding.where) == ("dead-units", "_orig_mod.second")


def test_lazy_layers_are_filled_and_examined():
    model = nn.Sequential(nn.LazyLinear(32, bias=False), nn.LazyBatchNorm1d(), nn.ReLU(), nn.LazyLinear(10))
    report = on_digits(model).check()
    assert report.ok and [row.units for row in report.layers] == [32, 10]
    assert model[1].num_batches_tracked == 0 and model.training


def test_ignore_takes_a_rule_or_a_rule_at_a_place():
    case = mistakes.keep_probability_given_as_rate()
    assert case.check(ignore=["dropout-rate"]).ok
    assert case.check(ignore="dropout-rate:2").ok
    assert not case.check(ignore=["dropout-rate:0"]).ok


def test_a_batch_of_one_is_listed_as_not_examined():
    report = on_digits(mlp(3, nn.ReLU), rows=1).check()
    assert report.ok and any("one sample" in str(entry) for entry in report.skipped)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_a_scripted_part_is_listed_and_a_scripted_model_is_refused():
    part = torch.jit.script(nn.Sequential(dense(), nn.ReLU()))
    report = on_digits(nn.Sequential(dense(), nn.ReLU(), part, head())).check()
    assert report.ok and "TorchScript" in str(report)
    with pytest.raises(DengeError, match="before scripting"):
        denge.check(part, torch.randn(8, 64))


@pytest.mark.parametrize(
    ("changes", "message", "chained"),
    [
        ({"inputs": torch.randn(8, 63)}, r"Layer 0 \(Linear\).*shapes", True),
        ({"inputs": torch.randn(8, 64).double()}, r"Layer 0 \(Linear\).*dtype", True),
        ({"inputs": np.zeros((8, 64))}, "ndarray", True),
        ({"inputs": torch.empty(8, 64, device="meta")}, "meta device", False),
        ({"inputs": torch.empty(0, 64)}, "batch is empty", False),
        ({"targets": torch.zeros(5).long()}, "The loss raised", True),
        ({"loss": nn.CrossEntropyLoss(reduction="none")}, r"shape \(128,\), but must be a scalar", False),
        ({"loss": lambda output, targets: 1.0}, "not a tensor", False),
        ({"loss": torch.tensor(1.0)}, "Pass the function", False),
        ({"step": lambda model, batch: None}, "Pass one of them", False),
        ({"model": nn.ReLU()}, "no parameters", False),
        ({"model": nn.Linear}, "Pass an instance", False),
        ({"optimizer": "adam"}, "Pass an optimiser", False),
        ({"ignore": ["dead-unit"]}, "Did you mean 'dead-units'", False),
        ({"ignore": ["dead-units:nowhere"]}, "'nowhere'", False),
    ],
)
def test_bad_input_gets_an_error_with_the_cause(changes, message, chained):
    case = on_digits(mlp(2, nn.ReLU))
    before = state_of(case.model)
    with pytest.raises(DengeError, match=message) as raised:
        denge.check(**vars(case) | changes)
    assert (raised.value.__cause__ is not None) == chained
    assert state_of(case.model) == before
