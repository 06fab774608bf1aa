import subprocess
import sys
from pathlib import Path


def test_every_verb_runs_on_a_simulated_second_device():
    """The cases get a process of their own, since a device cannot be taken out again."""
    cases = Path(__file__).with_name("device_cases.py")
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", str(cases)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
