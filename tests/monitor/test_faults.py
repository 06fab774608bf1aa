"""Faults put into real runs, and designs that look like them."""

import math

import pytest
import torch
import torch.nn.functional as F
from monitor.loops import (
    assert_same_with_and_without,
    batch,
    epochs,
    loss_on,
    network,
    rules,
    sgd,
    steps,
    validate,
    watched,
)
from torch import nn

import denge


def mlp(depth=2, activation=nn.ReLU):
    hidden = [part for _ in range(depth - 1) for part in (nn.Linear(32, 32), activation())]
    return nn.Sequential(nn.Linear(8, 32), activation(), *hidden, nn.Linear(32, 2))


def left_in_eval(model, optimizer=None, **options):
    optimizer = optimizer or sgd(model)
    with denge.watch(model, optimizer, **options) as run:
        for _ in range(3):
            steps(model, optimizer, run, 40)
            validate(model, run)
    return run.report()


def test_eval_mode_is_announced_once_at_once_with_its_step(caplog):
    (finding,) = left_in_eval(network()).findings
    assert (finding.rule, finding.step, finding.where, finding.also) == (
        "training-in-eval-mode",
        41,
        "1",
        ("3",),
    )
    assert "80 of 120 steps" in finding.message
    (record,) = caplog.records
    assert record.name == "denge" and record.getMessage().startswith("denge, step 42: warning")


def test_ignore_silences_the_log_too(caplog):
    assert left_in_eval(network(), ignore=["training-in-eval-mode"]).ok and not caplog.records


def test_hand_written_dropout_left_in_eval_mode():
    class Drops(nn.Module):
        def forward(self, x):
            return x * (torch.rand_like(x) > 0.2) / 0.8 if self.training else x

    report = left_in_eval(nn.Sequential(nn.Linear(8, 32), Drops(), nn.Linear(32, 2)))
    assert [(finding.rule, finding.where) for finding in report.findings] == [("training-in-eval-mode", "1")]


def test_a_model_compiled_in_place_left_in_eval_mode():
    model = nn.Sequential(network())
    model._compiled_call_impl = lambda x: F.linear(x, model[0][0].weight) @ model[0][4].weight.T  # unseen
    assert rules(left_in_eval(model)) == ["training-in-eval-mode"]


def test_eval_mode_is_no_fault_where_it_changes_nothing_that_trains():
    assert not rules(left_in_eval(mlp()))
    assert not rules(
        left_in_eval(nn.Sequential(network()[:4].requires_grad_(False).eval(), nn.Linear(32, 2)))
    )
    model = network()
    model[1].eval()  # frozen statistics, by design
    assert watched(model, sgd(model), 40).ok


def test_eval_mode_only_between_backward_and_step_is_no_fault():
    def loss(model):
        value = loss_on(model.train())
        model.eval()
        return value

    model = network()
    assert not rules(watched(model, sgd(model), 40, loss))


def test_units_that_die_in_mid_run_are_found_at_their_layer():
    model = mlp()
    with denge.watch(model, optimizer := sgd(model, 0.003)) as run:
        steps(model, optimizer, run, 100)
        model[2].bias.data -= 10
        steps(model, optimizer, run, 30)
    (finding,) = run.report().findings
    assert (finding.rule, finding.where, finding.step) == ("dead-units", "2", 128)
    assert finding.advice.startswith("Training did this")


def test_a_loss_that_goes_back_up_brings_a_sample_out_of_turn():
    model = mlp()
    with denge.watch(model, optimizer := sgd(model)) as run:
        steps(model, optimizer, run, 260)
        model[2].bias.data -= 10
        steps(model, optimizer, run, 140)
    assert "dead-units" in [rule for f in run.report().findings for rule in (f.rule, *f.consequences)]


def test_a_fault_that_the_run_outgrows_becomes_a_note(caplog):
    model = mlp()
    model[2].bias.data -= 10
    with denge.watch(model, optimizer := sgd(model)) as run:
        steps(model, optimizer, run, 20)
        model[2].bias.data += 10
        steps(model, optimizer, run, 100)
    assert "dead-units" in caplog.text
    assert [(f.rule, f.severity) for f in run.report().findings] == [("dead-units", "note")]


def test_a_fading_signal_is_the_cause_and_underfitting_its_consequence():
    model = mlp(12)
    with denge.watch(model, optimizer := sgd(model, 0.01)) as run:
        epochs(model, optimizer, run, 6, 25)
    (finding,) = run.report().findings
    assert (finding.rule, finding.step) == ("vanishing-signal", 1) and "underfitting" in finding.consequences


def test_a_signal_that_explodes_at_the_start_is_the_cause_of_divergence():
    model = mlp(8)
    for layer in model[::2]:
        nn.init.normal_(layer.weight, std=0.7)
    (finding,) = watched(model, sgd(model, 0.01), 30).findings
    assert finding.rule == "exploding-signal" and {"diverging", "non-finite"} & set(finding.consequences)


def test_units_that_stay_copies():
    model = mlp(activation=nn.Tanh)
    for parameter in model.parameters():
        nn.init.constant_(parameter, 0.01)
    assert rules(watched(model, sgd(model, 0.001), 30))[0] == "symmetric-units"


def test_a_zero_head_and_a_long_warm_up_are_no_fault(caplog):
    model = mlp(3)
    nn.init.zeros_(model[-1].weight)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: (step / 400) ** 6)
    with denge.watch(model, optimizer) as run:
        for _ in range(40):
            for _ in range(10):
                steps(model, optimizer, run, 1)
                schedule.step()
            validate(model, run)
    assert not caplog.records and not rules(run.report())


def test_a_loop_that_never_calls_backward():
    model = mlp()
    with denge.watch(model, optimizer := sgd(model)) as run:
        for _ in range(30):
            run.log(train_loss=loss_on(model))
            optimizer.step()
    (finding,) = run.report().findings
    assert (finding.rule, finding.severity) == ("no-update", "error") and "backward()" in finding.advice


class Root(nn.Module):
    offset = 100.0

    def forward(self, x):
        return (x + self.offset).sqrt() - 10


def test_nan_is_reported_with_its_step_and_layer_and_tracing_it_changes_nothing():
    def build():
        model = nn.Sequential(nn.Linear(8, 32), nn.Dropout(0.1), Root(), nn.Linear(32, 2))
        return model, sgd(model)

    def loop(model, optimizer, run):
        steps(model, optimizer, run, 49)
        model[2].offset = 0.0
        steps(model, optimizer, run, 20)

    (finding,) = assert_same_with_and_without(build, loop).findings
    assert (finding.rule, finding.severity, finding.step, finding.where) == ("non-finite", "error", 50, "2")
    assert "sqrt" in finding.message


@pytest.mark.parametrize("logs", [True, False])
def test_one_bad_batch_blames_no_layer(logs):
    model = network()
    with denge.watch(model, optimizer := sgd(model)) as run:
        steps(model, optimizer, run if logs else None, 49)
        steps(model, optimizer, run if logs else None, 1, lambda model: model(batch()[0] * math.nan).sum())
        steps(model, optimizer, run if logs else None, 20)
    (finding,) = run.report().findings
    assert (finding.rule, finding.where, finding.step) == ("non-finite", "", 50 if logs else 64)
    assert "did not make the model do it again" in finding.message


def test_a_parameter_that_is_meant_to_be_infinite_is_no_fault():
    model = network()
    model.forbidden = nn.Parameter(torch.tensor([-math.inf, 0.0]))
    assert rules(watched(model, sgd(model), 10)) == ["no-gradient"]  # a note, since nothing uses it


def test_a_validation_loss_that_stays_nan():
    model = network()
    with denge.watch(model, optimizer := sgd(model)) as run:
        epochs(model, optimizer, run, 2)
        model[1].running_var.fill_(math.nan)
        epochs(model, optimizer, run, 2)
    assert [(f.rule, f.where, f.step) for f in run.report().findings] == [("non-finite", "1", 30)]


def scaled_run(bad_steps, fused, enabled=True):
    def build():
        model = mlp()
        return model, torch.optim.Adam(model.parameters(), 0.01, fused=fused)

    def loop(model, optimizer, run):
        scaler = torch.amp.GradScaler("cpu", init_scale=2.0**24, enabled=enabled)
        for step in range(1, 81):
            optimizer.zero_grad()
            with torch.autocast("cpu", torch.float16):
                loss = loss_on(model) * (math.nan if step in bad_steps else 1)
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            if run is not None:
                run.log(train_loss=loss)

    return assert_same_with_and_without(build, loop)


@pytest.mark.parametrize("fused", [False, True])
def test_steps_that_gradscaler_skips_are_no_finding(fused):
    report = scaled_run({1, 2, 23, 37, 80}, fused)
    assert not rules(report)
    assert all(0 < size < 10 for each in report.history.snapshots for size in each.gradient.values())
    assert all(size > 0 for each in report.history.snapshots for size in each.update.values())


@pytest.mark.parametrize("fused", [False, True])
def test_a_gradscaler_that_skips_every_step_is_one(fused):
    assert [(f.rule, f.severity) for f in scaled_run(range(40, 81), fused).findings] == [
        ("non-finite", "error")
    ]


def test_a_disabled_gradscaler_skips_nothing():
    assert [(f.rule, f.step) for f in scaled_run({40}, False, enabled=False).findings] == [("non-finite", 40)]
