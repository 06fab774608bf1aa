import pytest
import torch
from cases import hidden_mistakes, mistakes, respelt_sequences, sequences, sound, sound_designs, two_faults
from cases.case import mlp, on_digits
from cases.state import state_of
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch import nn

import denge
from denge.rule_support.advice import path_list

NOTES = {"redundant-bias", "decay-on-norm", "adam-l2", "dropout-before-batchnorm"}
MISTAKES = [*mistakes.CASES, *hidden_mistakes.CASES, *sequences.MISTAKES, *respelt_sequences.MISTAKES]
SOUND = [*sound.CASES, *sound_designs.CASES, *sequences.SOUND, *respelt_sequences.SOUND]


def named(entry):
    return entry.build.__name__


def checked_without_a_trace(case):
    before = state_of(case.model, case.inputs, case.targets)
    report = case.check()
    assert state_of(case.model, case.inputs, case.targets) == before
    return report


@pytest.mark.parametrize("entry", MISTAKES, ids=named)
def test_a_mistake_leads_the_report_and_is_its_only_fault(entry):
    report = checked_without_a_trace(entry.build())
    first, *others = report.findings
    assert first.rule in entry.rules, report
    assert entry.where in (None, first.where), report
    assert report.ok == (first.rule in NOTES), report
    assert all(other.severity == "note" for other in others), report


@pytest.mark.parametrize("entry", SOUND, ids=named)
def test_a_sound_model_passes(entry):
    report = checked_without_a_trace(entry.build())
    assert report.ok, report


@pytest.mark.parametrize("entry", two_faults.CASES, ids=named)
def test_two_faults_are_two_findings_and_ignoring_one_leaves_the_other(entry):
    def names(report, fault):
        rule, _, path = fault.partition(":")
        places = (
            p for f in report.findings if f.rule == rule and f.severity != "note" for p in (f.where, *f.also)
        )
        return any(place.startswith(path) for place in places)

    case, (first, second) = entry.build(), entry.rules
    both = case.check()
    assert names(both, first) and names(both, second), both
    assert names(case.check(ignore=[first]), second) and names(case.check(ignore=[second]), first)


def default_stack(depth):
    return nn.Sequential(
        *(p for _ in range(depth) for p in (nn.Linear(64, 64), nn.ReLU())), nn.Linear(64, 10)
    )


@pytest.mark.parametrize("std", [None, 1.0])
def test_layers_past_the_point_where_the_signal_is_lost_or_overflows_are_named_too(std):
    model = default_stack(120) if std is None else mlp(120, nn.ReLU, std)
    finding = on_digits(model).check().findings[0]
    assert (finding.where, *finding.also) == tuple(str(index) for index in range(0, 240, 2))
    assert ("×0.4" if std is None else "×5.") in finding.message


@given(st.lists(st.tuples(st.sampled_from(["{}", "h.{}.a", "l1.{}.0", 'x"{}', "a0{}"]), st.integers(0, 9))))
@example([(pattern, index) for pattern in ("{}", "h.{}.a") for index in range(9)] + [("a0{}", 1)])
@settings(derandomize=True, database=None, deadline=None)
def test_a_printed_list_of_paths_evaluates_to_those_paths(parts):
    paths = list(dict.fromkeys(pattern.format(index) for pattern, index in parts))
    assert sorted(eval(path_list(paths))) == sorted(paths)


@pytest.mark.parametrize("layer", [0, 2])
@pytest.mark.parametrize("exponent", [3, 10, 17, 19, 30, 37])
def test_one_huge_layer_is_named_at_any_size(layer, exponent):
    model = mlp(3, nn.ReLU)
    nn.init.normal_(model[layer].weight, std=10.0**exponent)
    (finding,) = on_digits(model).check().findings
    assert (finding.where, finding.also) == (str(layer), ())
    assert finding.rule == "exploding-signal" or (finding.rule, exponent) == ("non-finite", 37)


def test_adam_forgives_a_faint_signal_that_sgd_does_not():
    case = on_digits(default_stack(7))
    case.optimizer = torch.optim.Adam(case.model.parameters())
    assert case.check().ok
    case.optimizer = torch.optim.SGD(case.model.parameters(), lr=0.01, momentum=0.9)
    assert case.check().findings[0].rule == "vanishing-signal"


@pytest.mark.parametrize(
    "entry",
    [e for e in MISTAKES if e.rules[0].endswith(("signal", "units")) and "scores" not in named(e)],
    ids=named,
)
def test_the_advised_init_call_mends_the_fault(entry):
    case = entry.build()
    finding = case.check().findings[0]
    code = [line.strip() for line in finding.advice.split("\n") if line.startswith(" ")]
    (call,) = (line for line in code if line.startswith("denge.init_(model, inputs, "))
    assert call == code[0] or not finding.also  # for many layers, the whole cure comes first
    exec(call, {"denge": denge, "model": case.model, "inputs": case.inputs})
    assert case.check().ok, case.check()


@pytest.mark.parametrize(
    ("entry", "name", "std"),
    [
        (mistakes.relu_with_xavier, "He's", (2 / 64) ** 0.5),
        (mistakes.tanh_with_small_weights, "Xavier's", 1 / 8),
    ],
)
def test_the_advice_names_the_scale_for_the_activation_and_its_plain_line_sets_it(entry, name, std):
    case = entry()
    finding = case.check().findings[0]
    assert name in finding.advice and f"{std:.3g}" in finding.advice
    (line,) = (line.strip() for line in finding.advice.split("\n") if line.startswith("    nn.init"))
    exec(line, {"nn": nn, "model": case.model})
    assert case.model.get_submodule(finding.where).weight.std().item() == pytest.approx(std, rel=0.05)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize(
    "entry",
    [e for e in MISTAKES + SOUND if e.build.__module__ in ("cases.mistakes", "cases.sound")],
    ids=named,
)
def test_cuda_gives_the_verdict_of_the_cpu(entry):
    case = entry.build()
    on_cpu = case.check()
    case.model.cuda()
    if named(entry) in ("layers_in_a_plain_list", "same_seed_at_every_step"):
        pytest.skip("the model holds tensors that .cuda() does not move")
    generator = torch.cuda.get_rng_state()
    on_gpu = checked_without_a_trace(case)
    assert on_gpu.ok == on_cpu.ok, on_gpu
    assert on_gpu.ok or on_gpu.findings[0].rule == on_cpu.findings[0].rule
    assert torch.equal(generator, torch.cuda.get_rng_state())
