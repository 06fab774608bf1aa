"""Finds a Chromium for the browser tests, or installs one."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

NAMES = ("chromium", "chromium-browser", "google-chrome")


def find_or_install(playwright):
    if not _find(playwright):
        for command in _installers():
            subprocess.run(command, env=os.environ | {"DEBIAN_FRONTEND": "noninteractive"})
            if _find(playwright):
                break
    if found := _find(playwright):
        return found
    raise RuntimeError("The lab's tests need Chromium, and could not install it. Put chromium on the PATH.")


def _find(playwright):
    candidates = [playwright.chromium.executable_path, *map(shutil.which, NAMES)]
    return next((path for path in candidates if path and Path(path).exists()), None)


def _installers():
    # Root means a container or CI, where the system's package also brings the libraries that a browser needs.
    if shutil.which("apt-get") and os.geteuid() == 0:
        yield ["apt-get", "update"]
        yield ["apt-get", "install", "-y", "-o", "DPkg::Lock::Timeout=300", "chromium"]
    yield [sys.executable, "-m", "playwright", "install", "chromium"]
