import io

import pytest
from report.reports import checked, watched
from rich.console import Console

from denge.report.text import WIDTH, print_view


def test_a_check_reads_as_cause_evidence_advice_layers_and_what_was_not_examined():
    assert str(checked()) == (
        "Net: 1 warning\n"
        "\n"
        'warning  dead-units  at layers "first", "second"\n'
        "  75% of first is off. It also causes vanishing-signal.\n"
        "  Centre it:\n"
        "    denge.init_(model, inputs, only=[first])\n"
        "\n"
        "layer   type    feeds  weight std  output std  signal  gradient  off\n"
        "first   Linear  relu        0.125           1     0.5      0.25  75%\n"
        "second  Linear  relu        0.125           1     nan      0.25  75%\n"
        "signal: the part of the output that depends on the input; off: dead or saturated\n"
        "\n"
        "Not examined\n"
        "  the inside of first: it cannot be seen"
    )


def test_a_run_adds_the_best_epoch_the_step_and_the_updates():
    lines = str(watched()).splitlines()
    assert lines[1] == "30 steps. Best validation loss 1.5, at epoch 1 (counting from 0), step 20."
    assert lines[3] == 'warning  overfitting  at layer "first", from step 20'
    assert (lines[7].split()[-2], lines[8].split()[-2]) == ("update", "0.001")


@pytest.mark.parametrize("make", [checked, watched])
def test_a_thousand_layers_fit_one_screen_and_show_where_the_fault_starts(make):
    paths = [f"model.encoder.blocks.{number}.feed_forward" for number in range(1000)]
    lines = str(make(paths, where=617)).splitlines()
    assert len(lines) < 40 and max(len(line) for line in lines if "dead-units" not in line) <= WIDTH
    rows = [line.split()[0] for line in lines if "Linear" in line]
    assert {paths[0], paths[617], paths[-1]} <= set(rows)
    assert len(rows) + sum(int(line.split()[1]) for line in lines if line.startswith("…")) == 1000


@pytest.mark.parametrize("make", [checked, watched])
def test_names_are_neither_markup_nor_escape_codes(make):
    name = "[red]a[/x]:smile:\x1b[2J\x07\r\u202e"
    console = Console(file=io.StringIO(), force_terminal=True, width=200)
    print_view(console, make((name, "b"), model=name))
    shown = console.file.getvalue()
    assert shown.count("[red]a[/x]:smile:\\x1b[2J\\x07\\r\\u202e") >= 4
    assert not any(code in shown for code in ("\x1b[2J", "\x07", "\r", "\u202e"))


def test_a_long_line_of_code_is_not_wrapped():
    name = " ".join(["layer"] * 40)
    assert f"    denge.init_(model, inputs, only=[{name}])" in str(checked((name, "b"))).splitlines()
