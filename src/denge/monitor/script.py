"""Runs a Python file as the interpreter would."""

import os
import runpy
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType


class Terminated(BaseException):
    """The process was sent SIGTERM, as by a scheduler whose time limit is reached."""


def run_script(script: Path, arguments: list[str]) -> BaseException | None:
    """Whatever ended the script before its last line, a call of `sys.exit` included."""
    sys.argv = [str(script), *arguments]
    sys.path[0] = str(script.resolve().parent)
    try:
        with _raising_on_sigterm():
            runpy.run_path(str(script), run_name="__main__")
    except BaseException as ending:
        return ending
    return None


def show_traceback(ending: BaseException | None, script: Path) -> None:
    """As the interpreter would, with none of denge's frames above the script's."""
    if ending is None or isinstance(ending, SystemExit | Terminated):
        return
    frames = ending.__traceback__
    while frames is not None and frames.tb_frame.f_code.co_filename != str(script):
        frames = frames.tb_next
    sys.excepthook(type(ending), ending.with_traceback(frames), frames)


def end_as(ending: BaseException | None) -> None:
    """End this process with the status that the script alone would have given."""
    if isinstance(ending, SystemExit):
        raise ending
    if isinstance(ending, Terminated | KeyboardInterrupt):
        number = signal.SIGTERM if isinstance(ending, Terminated) else signal.SIGINT
        # The shell's convention. Dying of the signal itself would skip the script's atexit functions.
        sys.exit(128 + number)
    if ending is not None:
        sys.exit(1)


@contextmanager
def _raising_on_sigterm() -> Iterator[None]:
    process = os.getpid()

    def terminate(number: int, frame: FrameType | None) -> None:
        if os.getpid() == process:
            raise Terminated
        signal.signal(number, signal.SIG_DFL)  # a forked worker inherits this handler, and must just die
        signal.raise_signal(number)

    previous = signal.signal(signal.SIGTERM, terminate)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
