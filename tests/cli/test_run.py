import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from denge import DengeError
from denge.cli.app import app

SCRIPTS = Path(__file__).with_name("scripts")
TRAINS = """\
import os, sys, torch
model = torch.nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for _ in range(5):
    model(torch.randn(8, 2)).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
"""


@pytest.fixture
def denge_run(tmp_path, monkeypatch):
    """In this process, which saves importing torch again. What a script may change is put back."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", list(sys.argv))
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(script, *arguments, options=("--report", "report.json")):
        if isinstance(script, str):
            Path("train.py").write_text(script)
            script = "train.py"
        return CliRunner().invoke(app, ["run", *options, str(script), *arguments], catch_exceptions=False)

    return run


def saved(folder):
    return json.loads((folder / "report.json").read_text())


def test_a_healthy_script(denge_run, tmp_path):
    result = denge_run(SCRIPTS / "healthy_training.py", "--epochs", "6")
    report = saved(tmp_path)
    assert (result.exit_code, report["ok"], report["skipped"]) == (0, True, [])
    printed = [float(line) for line in result.stdout.splitlines()]
    assert report["history"]["curves"]["val_loss"]["values"] == pytest.approx(printed, rel=1e-5)
    assert len(printed) == 6 and "no fault found" in result.stderr


def test_a_faulty_script(denge_run, tmp_path):
    result = denge_run(SCRIPTS / "faulty_training.py")
    report = saved(tmp_path)
    assert [(each["rule"], each["where"]) for each in report["findings"]] == [
        ("training-in-eval-mode", "2"),
        ("overfitting", ""),
    ]
    printed = [float(line) for line in result.stdout.splitlines()]
    assert report["history"]["best"]["epoch"] == printed.index(min(printed))
    assert (result.exit_code, report["findings"][0]["step"]) == (0, 7)


@pytest.mark.parametrize(
    ("script", "status"),
    [
        (TRAINS, 0),
        (TRAINS.replace("    optimizer.zero_grad()\n", ""), 1),
        (TRAINS.replace("    optimizer.zero_grad()\n", "") + "sys.exit(0)", 1),
        (TRAINS.replace("    optimizer.zero_grad()\n", "") + "sys.exit(7)", 7),
    ],
)
def test_strict_fails_a_script_that_succeeds_with_findings(denge_run, script, status):
    assert denge_run(script, options=("--strict", "--report", "report.json")).exit_code == status


def test_ignore(denge_run, tmp_path):
    options = ("--report", "report.json", "--ignore", "overfitting", "--ignore", "training-in-eval-mode:2")
    denge_run(SCRIPTS / "faulty_training.py", options=options)
    assert saved(tmp_path)["ok"]


def test_arguments_imports_and_the_working_folder_are_the_scripts(denge_run, tmp_path):
    (tmp_path / "beside_the_script.py").write_text("WORD = 'found'")
    (tmp_path / "elsewhere").mkdir()
    script = "import beside_the_script\nos.chdir('elsewhere')\n"
    script += "print(__name__, os.path.isfile(__file__), beside_the_script.WORD, sys.argv[1:])"
    arguments = ["--help", "--report", "x", "--", "-v", "a b"]
    result = denge_run(TRAINS + script, *arguments, options=())
    assert result.stdout == f"__main__ True found {arguments}\n"
    assert "<html" in (tmp_path / "denge-report.html").read_text()


@pytest.mark.parametrize(
    ("ending", "status"),
    [("sys.exit(7)", 7), ("sys.exit()", 0), ("raise KeyboardInterrupt", 130), ("{}['key']", 1)],
)
def test_the_status_passes_through_and_the_report_is_written(denge_run, tmp_path, ending, status):
    result = denge_run(TRAINS + ending)
    assert (result.exit_code, saved(tmp_path)["history"]["steps"]) == (status, 5)
    frames = [line for line in result.stderr.splitlines() if line.startswith("  File")]
    assert len(frames) == (status in (1, 130)) and all("train.py" in frame for frame in frames)


def test_a_script_that_does_not_parse(denge_run):
    result = denge_run("def (")
    assert (
        result.exit_code == 1 and "SyntaxError" in result.stderr and "nothing was examined" in result.stderr
    )


def test_a_real_process_that_is_terminated(tmp_path):
    (tmp_path / "train.py").write_text(TRAINS + "print('trained', flush=True)\ninput()")
    command = [sys.executable, "-m", "denge", "run", "--report", "report.json", "train.py"]
    with subprocess.Popen(command, cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"trained\n"
        process.send_signal(signal.SIGTERM)
        assert process.wait(120) == 128 + signal.SIGTERM
    assert saved(tmp_path)["history"]["steps"] == 5


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--report", "report.pdf"), "format"),
        (("--report", "no/r.html"), "folder"),
        (("--ignore", "x"), "no rule"),
    ],
)
def test_bad_options_are_refused_before_the_script_runs(denge_run, tmp_path, options, cause):
    with pytest.raises(DengeError, match=cause):
        denge_run("open('ran', 'w').close()", options=options)
    assert not (tmp_path / "ran").exists()


def test_a_missing_script(denge_run):
    with pytest.raises(DengeError, match="no file"):
        denge_run(Path("missing.py"))
