import subprocess
import sys
from pathlib import Path

import pytest

from denge.cli.app import main
from denge.lab.exercises import checker

RIGHT = "def he_std(fan_in):\n    return (2 / fan_in) ** 0.5\n"


@pytest.fixture
def denge(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["denge", "exercise", *arguments])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, "".join(capsys.readouterr())

    return run


@pytest.fixture
def check(denge):
    def run(source, *options):
        Path("mine.py").write_bytes(source if isinstance(source, bytes) else source.encode())
        return denge("he_std", "--check", "mine.py", *options)

    return run


def test_lists_the_exercises_without_torch_or_the_lab_extra():
    code = (
        "import sys; sys.modules.update(torch=None, shiny=None, sklearn=None, matplotlib=None)\n"
        "sys.argv = ['denge', 'exercise']; from denge.cli.app import main; main()"
    )
    listed = subprocess.check_output([sys.executable, "-c", code], text=True)
    for name in ("batchnorm_forward", "layernorm_forward", "l2_penalty", "dropout", "he_std"):
        assert name in listed


def test_writes_a_starter_but_never_over_a_file(denge):
    assert denge("dropout")[0] == 0
    assert "def dropout(x, p, training, seed=0):" in Path("dropout.py").read_text(encoding="utf-8")
    Path("dropout.py").write_text("my work")
    status, output = denge("dropout")
    assert (status, Path("dropout.py").read_text()) == (2, "my work")
    assert "already here" in output


def test_hints_and_the_solution_come_on_request_and_write_nothing(denge, check):
    assert denge("he_std", "--hint")[1].startswith("1. A sum of fan_in terms")
    solution = denge("he_std", "--solution", "--lang", "tr")[1]
    assert not list(Path().iterdir())
    assert check(solution) == (0, "he_std is right on every input tried.\n")


def test_a_slip_is_named_in_either_language(check):
    status, output = check(RIGHT.replace("2", "1"))
    assert status == 1
    assert "The factor 2 is missing" in output
    assert "2 çarpanı eksik" in check(RIGHT.replace("2", "1"), "--lang", "tr")[1]


def test_a_bom_crlf_prints_and_neighbouring_files_change_nothing(check):
    Path("json.py").write_text("raise RuntimeError")
    Path("earlier.py").write_text(RIGHT)
    assert check("\ufeffprint('ş')\r\nfrom earlier import he_std\r\n") == check(RIGHT)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("\ndef he_std(fan_in)\n    return 1", "Python cannot read line 2: expected ':'"),
        (b"x = '\xff'", "Python cannot read line 1"),
        ("def he_std(n):\n    return he_std(n)", "Line 2 raised RecursionError"),
        ("input()", "Line 1 raised EOFError"),
        ("import os; os._exit(0)", "Python ended before the check did"),
        (r"raise ValueError('\x1b[2J')", r"ValueError: \x1b[2J"),
    ],
)
def test_a_file_that_does_not_run_gets_a_clear_message(check, source, message):
    status, output = check(source)
    assert status == 1
    assert message in output


def test_an_endless_loop_is_stopped(check, monkeypatch):
    monkeypatch.setattr(checker, "TIME_LIMIT", 1)
    status, output = check("def he_std(fan_in):\n    while True:\n        print(fan_in)")
    assert status == 1
    assert "a loop that never ends" in output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["dropot"], "Did you mean 'dropout'?"),
        (["--hint"], "Name the exercise first"),
        (["he_std", "--check", "nowhere.py"], "There is no file nowhere.py"),
        (["--lang", "de"], "'de' is not one of"),
    ],
)
def test_a_wrong_request_cannot_run(denge, arguments, message):
    status, output = denge(*arguments)
    assert status == 2
    assert message in output
