"""The playground, in a browser."""

import re
from itertools import cycle, islice

import pytest
import torch
import torch.nn.functional as F
from playwright.sync_api import expect
from torch import nn

from denge.lab.playground.datasets import load

SLOWEST = {"depth": 24, "norm": "batch", "activation": "gelu", "p": 0.1}


def ended(tab, kind="original"):
    run = tab.page.locator(f".run.{kind}")
    expect(run).to_have_attribute("data-state", re.compile("finished|diverged|stopped|failed"))
    return run.get_attribute("data-state")


def scores(tab, kind="original"):
    return [float(each.strip("%")) for each in tab.text(f".run.{kind} dd").split()]


def test_the_verdict_follows_every_control_and_fix_makes_the_network_learn(visit, language):
    tab = visit("playground", language)

    def rules(**settings):
        tab.set("playground", **settings)
        return tab.text("#playground .finding.bad > code").split()

    assert "symmetric-units" in rules(init="zero")
    assert "exploding-signal" in rules(init="large")
    assert "saturated-units" in rules(activation="tanh")
    assert rules(data="digits", depth=3, activation="relu", init="he", norm="layer") == []
    tab.shows("playground", ("finds no fault", "bir kusur bulamadı"))
    assert "decay-too-strong" in rules(weight_decay=1)
    assert "dropout-rate" in rules(weight_decay=0, p=0.9)
    assert rules(p=0, norm="none", data="spirals", init="default", depth=12) == ["vanishing-signal"]
    assert tab.page.get_attribute("#playground .finding a", "href") == f"?page=initialisation&lang={language}"

    tab.press("training", "train")
    assert ended(tab) == "finished"
    assert scores(tab) == pytest.approx([50, 0.693], abs=1e-3)
    tab.press("training", "fix")
    assert ended(tab, "fixed") == "finished"
    assert scores(tab) == pytest.approx([50, 0.693], abs=1e-3)
    assert scores(tab, "fixed")[0] > 90
    assert tab.page.locator(".run img").count() == 4
    assert tab.say(("made changes", "değişiklik yaptı")) in tab.text(".run.fixed")
    assert "vanishing-signal" in tab.page.text_content(".run.fixed pre")
    assert tab.untouched() == {"training.stop"}


def moons_trained_by_plain_pytorch():
    data = load("moons")
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(2, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 2))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    for X, y in islice(cycle(data.batches), 1200):
        optimizer.zero_grad()
        F.cross_entropy(model(X), y).backward()
        optimizer.step()
    X, y = data.validation
    return 100 * (model(X).argmax(1) == y).float().mean().item(), F.cross_entropy(model(X), y).item()


def test_stopping_one_tab_leaves_the_other_to_finish(visit, language):
    stopped, other = visit("playground", language), visit("playground")
    stopped.set("playground", **SLOWEST)
    other.set("playground", data="moons", depth=2, activation="tanh")
    stopped.press("training", "fix")  # two runs and a repair: far more than there is time for
    expect(stopped.page.locator(".run.original img").first).to_be_visible()
    other.press("training", "train")
    stopped.press("training", "stop")

    assert ended(stopped, "fixed") == "stopped"
    assert stopped.say(("Stopped at step", "adımda durduruldu")) in stopped.text(".run.fixed")
    assert ended(other) == "finished"
    accuracy, loss = moons_trained_by_plain_pytorch()
    assert scores(other) == [pytest.approx(accuracy, abs=0.5), pytest.approx(loss, abs=2e-3)]


def test_fix_trains_both_runs_and_says_what_it_could_not_mend(visit):
    tab = visit("playground")
    tab.set("playground", data="moons", depth=1, weight_decay=1)
    tab.press("training", "fix")
    assert (ended(tab), ended(tab, "fixed")) == ("finished", "finished")
    assert "Left for you to mend: Weight decay shrinks" in tab.text(".run.fixed")


def test_a_diverging_run_is_shown_as_such(visit, language):
    tab = visit("playground", language)
    tab.set("playground", init="large", data="digits")
    tab.press("training", "train")
    assert ended(tab) == "diverged"
    assert tab.say(("Diverged at step", "ıraksadı")) in tab.text(".run")
