"""Catches one forward pass of a loop that denge does not drive."""

import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from denge._torch_private import insert_mode, remove_mode
from denge.monitor.hooks import ModuleHooks
from denge.monitor.live import LiveRecorder
from denge.monitor.replay import Invocation, replay
from denge.monitor.wrappers import bare_model, is_compiled
from denge.probe.measurements import Pass
from denge.probe.saved_state import is_unfilled

MOST_CALLS = 4  # of the whole model in one pass: enough for triplets, too few for a whole validation
_FUSED_IN_EVAL = (nn.TransformerEncoder, nn.TransformerEncoderLayer, nn.MultiheadAttention)


class Sampler:
    """Costs nothing until it is armed. It then records the next pass that wants gradients."""

    def __init__(self, model: nn.Module, fail: Callable[[Exception], None]) -> None:
        self._model, self._fail = model, fail
        self._hooks = ModuleHooks(self._enter, self._leave, fail)
        self._ours: set[nn.Module] = set()
        self._recorder: LiveRecorder | None = None
        self._first: nn.Module | None = None
        self._paused_in: nn.Module | None = None
        self._calls = 0
        self.in_eval_too = False
        self.invocation: Invocation | None = None

    def arm(self, *, in_eval_too: bool) -> None:
        """Unless `in_eval_too`, a pass in eval mode is taken for a validation that lacks `no_grad`."""
        self.disarm()
        self._ours, self.in_eval_too = set(self._model.modules()), in_eval_too
        self._hooks.attach()

    def disarm(self) -> None:
        self._hooks.detach()
        if self._recorder is not None:
            self._recorder.release()
            remove_mode(self._recorder)
        self._recorder = self._first = self._paused_in = self.invocation = None

    def halt(self) -> None:
        """Stop recording. This is safe inside an operation, where the recorder cannot be taken off."""
        self._hooks.detach()
        if self._recorder is not None:
            self._recorder.release()

    def end_pass(self) -> None:
        """A pass that has begun is over. One that has not may still come, in an optimiser's closure."""
        if self._first is not None:
            self._hooks.detach()
        if self._recorder is not None:
            remove_mode(self._recorder)
            self._recorder.stop()

    def take(self) -> Pass | None:
        """The pass that was caught. A compiled model's is run again, uncompiled, and leaves no trace."""
        self.end_pass()
        self._hooks.detach()
        if self._recorder is not None:
            run: Pass | None = self._recorder.result()
        else:
            run = replay(self._model, self.invocation) if self.invocation else None
        return run if run and run.layers and run.parameters else None

    def _enter(self, module: nn.Module, args: tuple[Any, ...]) -> None:
        if self._first is None and self._begins(module):
            self._first, self._calls, self._hooks.thread = module, 0, threading.get_ident()
            if not is_compiled([module, self._model]):
                self._recorder = LiveRecorder(self._model, self._fail)
                insert_mode(self._recorder)
        recorder = self._recorder
        if recorder is None or self._paused_in is not None:
            return
        self._calls += module is self._model
        if self._calls > MOST_CALLS or not recorder.recording:
            self.end_pass()
            return
        recorder.enter(module, args)
        if _may_fuse(module) or is_unfilled(module):
            self._paused_in = module
            remove_mode(recorder)

    def _leave(
        self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any] | None, out: Any
    ) -> None:
        if module is self._first and kwargs is None:  # it raised, and the loop may try again
            self.arm(in_eval_too=self.in_eval_too)
        elif module is self._first and kwargs is not None and self.invocation is None:
            self.invocation = Invocation.here(bare_model(module), args, kwargs)
        recorder = self._recorder
        if recorder is None or not recorder.recording:
            return
        if module is self._paused_in:
            self._paused_in = None
            insert_mode(recorder)
        if self._paused_in is None:
            recorder.leave(module, args, out)

    def _begins(self, module: nn.Module) -> bool:
        if not torch.is_grad_enabled() or type(module) is nn.parallel.DistributedDataParallel:
            return False
        bare = bare_model(module)
        return bare in self._ours and (self.in_eval_too or any(each.training for each in bare.modules()))


def _may_fuse(module: nn.Module) -> bool:
    """These have a fused path when nothing learns. It rounds otherwise, and any recorder turns it off."""
    if not isinstance(module, _FUSED_IN_EVAL) or module.training:
        return False
    return not (torch.is_grad_enabled() and any(p.requires_grad for p in module.parameters()))
