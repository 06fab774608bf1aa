"""Runs the batch a second time, to see whether dropout's masks change."""

from denge.probe.measurements import Pass
from denge.probe.recorder import MaskRecorder
from denge.probe.sandbox import Sandbox


def masks_of_second_pass(sandbox: Sandbox) -> Pass:
    """Record the dropout masks of one more pass.

    Generators are not reset first, so a mask that is truly random differs from the first pass's.
    """
    recorder = MaskRecorder(sandbox.task.model)
    sandbox.loss(recorder)
    return recorder.finish()
