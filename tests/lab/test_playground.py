"""The playground, in a browser."""

import multiprocessing
import re
from itertools import cycle, islice

import pytest
import torch
import torch.nn.functional as F
from lab.tab import PATIENCE
from playwright.sync_api import expect
from torch import nn

from denge.lab.playground import job
from denge.lab.playground.datasets import load
from denge.lab.playground.recipe import Recipe

SLOWEST = {"depth": 24, "norm": "batch", "activation": "gelu", "p": 0.1}


def ended(tab, kind="original"):
    run = tab.page.locator(f".run.{kind}")
    expect(run).to_have_attribute("data-state", re.compile("finished|diverged|stopped|failed"))
    return run.get_attribute("data-state")


def scores(tab, kind="original"):
    return [float(each.strip("%")) for each in tab.text(f".run.{kind} dd").split() if "×" not in each]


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
    assert tab.say(("ended at chance", "şans düzeyinde")) in tab.text(".run.original")
    assert tab.say(("New starting weights", "yeni başlangıç ağırlıkları")) in tab.text(".repair")
    assert "vanishing-signal" in tab.page.text_content(".repair pre")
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
    assert stopped.say(("Stopped before training began", "başlamadan durduruldu")) in stopped.text(
        ".run.fixed"
    )
    assert ended(other) == "finished"
    accuracy, loss = moons_trained_by_plain_pytorch()
    assert scores(other) == [pytest.approx(accuracy, abs=0.5), pytest.approx(loss, abs=2e-3)]


def test_what_fix_changed_and_why_is_in_plain_sight_and_its_details_stay_open(visit, language):
    tab = visit("playground", language, width=360)
    tab.set("playground", data="digits", init="he", depth=4, p=0.9, norm="layer")
    assert ".." not in tab.text("#playground") and "90" in tab.text("#playground .numbers")
    tab.press("training", "train")
    assert ended(tab) == "finished"
    tab.press("training", "fix")
    expect(tab.page.locator("#progress p")).to_be_in_viewport()
    expect(tab.page.locator(".run.fixed .state")).to_be_in_viewport()
    tab.page.click(".repair summary")
    assert ended(tab, "fixed") == "finished"
    assert tab.page.locator(".repair details[open] summary:focus").count()
    assert tab.say(("0.1 in place of 0.9", "0.9 yerine 0.1")) in tab.text(".repair ul")
    assert tab.say(("Why: Dropout removes", "Nedeni: Dropout o kadar")) in tab.text(".repair")
    assert (
        ".." not in tab.text(".recipe") and tab.page.evaluate("document.documentElement.scrollWidth") <= 360
    )


def test_the_page_says_what_the_full_run_showed_under_a_decay_that_wrecks_it(visit, language):
    tab = visit("playground", language)
    tab.set("playground", weight_decay=0.01)
    tab.press("training", "fix")
    assert (ended(tab), ended(tab, "fixed")) == ("finished", "finished")
    assert tab.say(("ended at chance", "şans düzeyinde")) in tab.text(".run.original")
    assert tab.say(("0.0001 in place of 0.01", "0.01 yerine 0.0001")) in tab.text(".repair ul")
    assert scores(tab, "fixed")[0] > 90 and tab.say(("It learnt:", "Ağ öğrendi")) in tab.text(".run.fixed")


def test_closing_a_tab_or_losing_the_server_in_mid_run_leaves_true_states(visit, language):
    """The fixture of the server also fails on a traceback."""
    closed, cut_off = visit("playground"), visit("playground", language)
    for tab in (closed, cut_off):
        tab.set("playground", **SLOWEST)
        tab.press("training", "fix")
        expect(tab.page.locator(".run.original img").first).to_be_visible()
    closed.page.close()
    cut_off.page.evaluate("Shiny.shinyapp.$socket.close()")
    expect(cut_off.page.locator(".run[data-state=interrupted]")).to_have_count(2)
    assert cut_off.say(("Interrupted", "Yarıda kaldı")) in cut_off.text(".run.original")
    assert cut_off.text("#progress") == ""


def test_a_worker_starts_under_spawn_as_on_macos_and_windows(monkeypatch):
    monkeypatch.setattr(job, "_PROCESSES", multiprocessing.get_context("spawn"))
    running = job.Job(Recipe("moons", 2, "tanh", "default", "none", 0, 0), ["original"])
    running._follower.join(PATIENCE / 1000)
    assert running.runs["original"].val_losses[-1] == pytest.approx(
        moons_trained_by_plain_pytorch()[1], abs=2e-3
    )


def test_a_diverging_run_is_shown_as_such(visit, language):
    tab = visit("playground", language)
    tab.set("playground", init="large", data="digits")
    tab.press("training", "train")
    assert ended(tab) == "diverged"
    assert tab.say(("Diverged at step", "ıraksadı")) in tab.text(".run")
