import math
from dataclasses import replace
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from PIL import Image
from report.reports import checked, layer, watched

from denge.report.history import Curve, History, Snapshot

pytestmark = pytest.mark.filterwarnings("error")


def lines_of(axes):
    return {line.get_label(): line.get_xydata().tolist() for line in axes.lines}


def test_a_check_shows_the_signal_and_marks_the_finding_and_what_a_log_scale_cannot():
    above, below = checked(("a", "b", "c"), where=2).plot().axes
    lines = lines_of(above)
    assert lines["part that depends on the input"][::2] == [[1, 0.5], [3, 0.5]]
    assert (lines['dead-units at layer "c"'][0][0], lines["not finite"][0][0]) == (3, 2)
    assert lines_of(below)["norm of the weight's gradient"][0] == [1, 0.25]


def test_a_run_shows_its_curves_best_epoch_and_layers_by_step():
    figure = watched().plot()
    lines = lines_of(figure.axes[0])
    assert lines["validation"] == [[10, 2.0], [20, 1.5], [30, 1.8]] and lines["training"][-1] == [30, 0.5]
    assert lines["best: epoch 1"] == [[20, 1.5]] and lines["overfitting, from step 20"][0][0] == 20
    signal, gradient, update = (axes.images[0] for axes in figure.axes if axes.images)
    assert update.get_array().tolist() == [[1e-3] * 3] * 2
    assert gradient.get_array().mask.tolist() == [[False] * 3, [True] * 3]
    ordinary, zero, infinite = signal.to_rgba(signal.get_array())[0]
    assert (tuple(zero), tuple(infinite)) == (tuple(signal.cmap.get_under()), tuple(signal.cmap.get_over()))
    assert tuple(ordinary) not in (tuple(zero), tuple(infinite))


@pytest.mark.parametrize("make", [checked, watched])
def test_names_stay_text_in_pictures(make, tmp_path):
    name = "$\\x{$ <b>&\x1b$^$"
    report = make((name, "层"), model=name)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        report.save(tmp_path / "report.svg")
    texts = [element.text or "" for element in ElementTree.parse(tmp_path / "report.svg").iter()]
    assert sum("$\\x{$ <b>&\\x1b$^$" in text for text in texts) >= 2
    report.save(tmp_path / "report.svg")
    assert ElementTree.parse(tmp_path / "report.svg").getroot().tag.endswith("svg")


@pytest.mark.parametrize("make", [checked, watched])
def test_a_thousand_layers_with_long_names_leave_room_for_the_picture(make, tmp_path):
    report = make([f"{'very.long.' * 30}{number}" for number in range(1000)])
    report.save(tmp_path / "report.png")  # Matplotlib warns where its layout collapses
    assert np.asarray(Image.open(tmp_path / "report.png").convert("L")).std() > 10


@pytest.mark.parametrize("values", [(), (0.0,), (math.nan, math.inf), (1e-320, 1e308), (-1e308, 1.0)])
def test_any_numbers_can_be_drawn(values, tmp_path):
    layers = [layer(str(number), abs(value)) for number, value in enumerate(values)]
    sizes = {each.path: each.signal for each in layers}
    finite = tuple(filter(math.isfinite, values))
    history = History(
        1, {"train_loss": Curve((1, 2)[: len(finite)], finite)}, None, [Snapshot(1, sizes, {}, {})]
    )
    for number, each in enumerate((None, history)):
        replace(checked(), layers=layers, history=each).save(tmp_path / f"{number}.png")
        assert (tmp_path / f"{number}.png").read_bytes().startswith(b"\x89PNG")
