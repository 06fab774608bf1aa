"""Checks a student's file in a process of its own, which can be stopped if it never ends."""

import json
import runpy
import subprocess
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

from denge.lab.exercises.attempt import Attempt, Fault, error_fault
from denge.lab.exercises.catalogue import EXERCISES, Exercise

TIME_LIMIT = 10  # seconds; a right answer needs well under one


def check_file(exercise: Exercise, file: Path) -> list[Fault]:
    """What is wrong with the function in `file`; nothing if it is right."""
    with tempfile.TemporaryDirectory() as folder:
        verdict = Path(folder, "verdict.json")
        # -P: a student's own random.py or numpy.py in this folder must not replace the real one.
        command = [sys.executable, "-P", "-B", "-m", __name__, exercise.name, file.resolve(), verdict]
        silent = subprocess.DEVNULL
        try:
            subprocess.run(
                list(map(str, command)), stdin=silent, stdout=silent, stderr=silent, timeout=TIME_LIMIT
            )
        except subprocess.TimeoutExpired:
            return [Fault("endless", {"seconds": str(TIME_LIMIT)})]
        if not verdict.exists():
            return [Fault("crashed")]
        return [Fault(**fault) for fault in json.loads(verdict.read_bytes())]


def judge_file(exercise: Exercise, filename: str) -> list[Fault]:
    try:
        function = runpy.run_path(filename).get(exercise.name)
        if not callable(function):
            return [Fault("missing")]
        attempt = Attempt(function)
        faults = exercise.judge(attempt)
    except (Exception, SystemExit) as error:
        return [error_fault(error, filename)]
    return faults + [Fault("modified_input")] * attempt.modified_input


if __name__ == "__main__":
    name, filename, verdict_path = sys.argv[1:]
    sys.path.append(str(Path(filename).parent))  # one solution may import another
    found = judge_file(EXERCISES[name], filename)
    Path(verdict_path).write_text(json.dumps([asdict(fault) for fault in found]), encoding="ascii")
