"""Runs one forward and backward pass in training mode, with every statistic."""

from denge.probe.measurements import Pass
from denge.probe.recorder import Recorder
from denge.probe.sandbox import Sandbox


def measured_pass(sandbox: Sandbox) -> tuple[Recorder, Pass]:
    sandbox.reset()
    recorder = Recorder(sandbox.task.model)
    loss = sandbox.loss(recorder)
    return recorder, recorder.finish_with(loss, sandbox.gradients(recorder, loss))
