"""Sweeps the controls, and holds each sentence about a figure to the numbers that the figure draws."""

import itertools
import random
import re
from collections import defaultdict
from unittest.mock import MagicMock

import numpy as np
import pytest

from denge.lab.lessons import initialisation, normalisation, regularisation
from denge.lab.pages import PAGES
from denge.lab.texts import LANGUAGES, Texts

WIDGETS = {widget.name: widget for widgets in PAGES.values() for widget in widgets}


@pytest.fixture
def sweep(monkeypatch):
    """Yields the settings, the sentences with their tones, the lines drawn by label, and the whole text."""
    lines = defaultdict(list)

    class Axes:
        def plot(self, *values, label=None, **_):
            lines[label].append(np.array(values[-1]))

        def __getattr__(self, _):
            return nothing

    nothing = MagicMock()
    for lesson in (initialisation, normalisation, regularisation):
        monkeypatch.setattr(lesson, "axes", lambda *_, **__: Axes())
        monkeypatch.setattr(lesson, "chart", lambda _, caption: caption)
    monkeypatch.setattr(initialisation, "_histograms", lambda *_: None)

    def run(name, language="en", **only):
        controls = WIDGETS[name].controls
        for values in itertools.product(*(only.get(control.name, control.values) for control in controls)):
            lines.clear()
            sent = {control.name: control.encode(v) for control, v in zip(controls, values, strict=True)}
            html = str(WIDGETS[name].respond({"settings": sent}, Texts(language)))
            readings = re.findall(r'class="reading (\w+)">(.*?)</p>', html, re.DOTALL)
            yield dict(zip(sent, values, strict=True)), readings, lines, html

    return run


def numbers_in(text):
    plain = text.replace("×10", "e").translate(str.maketrans("⁻⁰¹²³⁴⁵⁶⁷⁸⁹", "-0123456789"))
    return [float(each) for each in re.findall(r"\d+(?:\.\d+)?(?:e-?\d+)?", plain)]


@pytest.mark.parametrize("language", LANGUAGES)
def test_the_verdicts_on_signal_and_gradient_follow_every_layer(sweep, language):
    tones, words = set(), Texts(language).under("figures.signal")
    options = {"depth": (1, 3, 10, 20, 30), "draw": (3, 5) if language == "en" else (1,)}
    for _, readings, lines, html in sweep("signal", language, **options):
        assert ">0.0000<" not in html
        for (tone, sentence), name, first in zip(readings, ("signal", "gradient"), (0, -1), strict=True):
            (stds,) = lines[words(name)]
            ratios = stds / stds[first]
            factor = max(ratios.max(), 1 / ratios.min())
            tones.add(tone)
            assert factor <= {"good": 5.01, "middle": 20.01, "bad": np.inf}[tone], sentence
            said = {
                trend
                for trend in ("fades", "explodes", "drifts")
                if words.entry(f"{name}_{trend}").split(":")[0] in sentence
            }
            if tone == "good":
                assert numbers_in(sentence) == pytest.approx([ratios.min(), ratios.max()], rel=0.05)
            elif said:
                layer, ratio = numbers_in(sentence)
                assert ratio == pytest.approx(ratios[int(layer)], rel=0.06)
                assert said == {"drifts" if factor <= 20 else "fades" if ratio < 1 else "explodes"}
    assert tones == {"good", "middle", "bad"}


def test_what_the_lesson_says_of_drift_at_the_classic_scales_is_so(sweep):
    for activation, std in (("tanh", initialisation.XAVIER), ("gelu", initialisation.HE)):
        runs = sweep("signal", activation=[activation], std=[std], depth=[30])
        ends = [lines["signal"][0][[10, 30]] for _, _, lines, _ in runs]
        assert np.median([at_30 / at_10 for at_10, at_30 in ends]) < 0.8


@pytest.mark.parametrize("language", LANGUAGES)
def test_the_sentence_on_scale_gives_the_figures_own_number(sweep, language):
    words = Texts(language).under("figures.scale")
    for settings, ((_, sentence),), lines, html in sweep(
        "scale", language, std=(0.02, 0.18, 0.4), depth=(1, 2, 16)
    ):
        (stds,) = lines[words("plain" if settings["norm"] == "none" else "normalised")]
        if settings["norm"] == "none":
            assert ">0.000<" not in html
            assert stds[0] * numbers_in(sentence)[0] ** (len(stds) - 1) == pytest.approx(stds[-1], rel=0.5)
        else:
            assert f"{stds[-1]:.2f}" in sentence and stds.max() < 1.3 * stds.min()


@pytest.mark.parametrize("language", LANGUAGES)
def test_the_verdict_on_running_statistics_follows_the_closed_form(sweep, language):
    for settings, ((tone, _),), _, html in sweep("running", language, updates=range(0, 101, 5)):
        error = settings["momentum"] ** settings["updates"]
        if settings["mode"] == "training":
            assert tone == "bad" and "[0.000, 0.000]" in html
        else:
            assert tone == ("good" if error <= 0.05 else "middle" if error <= 0.25 else "bad")


@pytest.mark.parametrize("language", LANGUAGES)
def test_dropout_speaks_of_dividing_only_where_it_divides(sweep, language):
    for settings, _, _, html in sweep("dropout", language, draw=[0]):
        divides = settings["mode"] == "training" and settings["p"] > 0
        assert (Texts(language)("figures.dropout.mean_scaled") in html) == divides
        assert divides or html.count(">2</li>") == 10


def test_the_verdict_on_a_polynomial_follows_its_errors(sweep):
    for settings, ((tone, sentence),), lines, _ in sweep("polynomial"):
        errors, index = lines["validation"][0], settings["degree"] - 1
        assert (tone == "good") == (errors[index] < 1.5 * errors.min())
        assert tone != "bad" or ("Underfitting" in sentence) == (index < errors.argmin())


def test_the_figures_lambda_is_twelve_times_the_weight_decay_of_half_the_mean():
    x, y = regularisation.DATA.x_train, regularisation.DATA.y_train
    powers, weights = np.vander(x, 10), regularisation._fit(9, 0.1).weights
    assert powers.T @ (powers @ weights - y) / 12 + 0.1 / 12 * weights == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("language", LANGUAGES)
def test_every_finding_of_the_playground_has_numbers_and_a_cure_in_the_pages_language(language):
    widget, rng, seen = WIDGETS["playground"], random.Random(language), set()
    for _ in range(120):
        sent = {control.name: control.encode(rng.choice(control.values)) for control in widget.controls}
        html = str(widget.respond({"settings": sent}, Texts(language)))
        rules = re.findall(r"<code>([a-z-]+)</code>", html)
        assert len(re.findall(r'class="numbers">[^<]*[\d∞]', html)) == len(rules), rules
        assert all(Texts(language)(f"figures.playground.rules.{rule}.cure")[:12] in html for rule in rules)
        seen.update(rules)
    assert len(seen) >= 9
