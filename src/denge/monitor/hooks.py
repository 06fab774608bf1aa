"""Ways into somebody else's forward pass that leave nothing on the model.

A hook on a module would be copied by `deepcopy`, break `torch.save`, and switch off fused attention.
"""

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar, cast

import torch
from torch import nn
from torch.nn.modules import module as module_hooks
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack, _pop_mode, _push_mode
from torch.utils._device import DeviceContext
from torch.utils.hooks import RemovableHandle

Function = TypeVar("Function", bound=Callable[..., Any])
# The keywords are `None` where the forward pass raised.
Leave = Callable[[nn.Module, tuple[Any, ...], dict[str, Any] | None, Any], None]


def uncompiled(function: Function) -> Function:
    """For what a compiled step of training may call."""
    return cast(Function, torch.compiler.disable(function))


class ModuleHooks:
    """Calls `enter` and `leave` round every module that runs uncompiled, and hands their errors to `fail`."""

    def __init__(
        self,
        enter: Callable[[nn.Module, tuple[Any, ...]], None],
        leave: Leave,
        fail: Callable[[Exception], None],
    ) -> None:
        self._enter, self._leave, self._fail = enter, leave, fail
        self._handles: list[RemovableHandle] = []
        self.thread: int | None = None  # once set, other threads are passed over

    def attach(self) -> None:
        if not self._handles:
            self._handles = [
                module_hooks.register_module_forward_pre_hook(self._before),
                module_hooks.register_module_forward_hook(self._after, with_kwargs=True, always_call=True),
            ]

    def detach(self) -> None:
        for handle in self._handles:
            handle.remove()
            # PyTorch forgets this one, and would go on warning of global hooks.
            module_hooks._global_forward_hooks_with_kwargs.pop(handle.id, None)
        self._handles, self.thread = [], None

    def _before(self, module: nn.Module, args: tuple[Any, ...]) -> None:
        if not torch.compiler.is_compiling():
            self._call(self._enter, module, args)

    def _after(self, module: nn.Module, args: tuple[Any, ...], *rest: Any) -> None:
        if not torch.compiler.is_compiling():
            self._call(self._leave, module, args, *(rest if len(rest) == 2 else (None, None)))

    def _call(self, hook: Callable[..., None], *arguments: Any) -> None:
        if self._handles and self.thread in (None, threading.get_ident()) and not torch._C._is_tracing():
            try:
                hook(*arguments)
            except Exception as error:
                self._fail(error)


@contextmanager
def no_warning_of_hooks() -> Iterator[None]:
    """A compiled model warns that global hooks see it twice, which these allow for."""
    warnings.filterwarnings("ignore", "Using `torch.compile.module.` when there are global hooks")
    added = warnings.filters[0]
    try:
        yield
    finally:
        with suppress(ValueError):  # not catch_warnings, which would also undo the user's own filters
            warnings.filters.remove(added)  # type: ignore[attr-defined]


def insert_mode(mode: TorchFunctionMode) -> None:
    """Switch `mode` on beneath the user's own modes, so that their `with` blocks still end as they began."""
    modes = [each for each in _get_current_function_mode_stack() if each is not mode]
    modes.insert(sum(isinstance(each, DeviceContext) for each in modes[:1]), mode)
    _set_modes(modes)


def remove_mode(mode: TorchFunctionMode) -> None:
    modes = _get_current_function_mode_stack()
    if mode in modes:
        _set_modes([each for each in modes if each is not mode])


def _set_modes(modes: list[TorchFunctionMode]) -> None:
    for _ in _get_current_function_mode_stack():
        _pop_mode()
    for mode in modes:
        _push_mode(mode)
