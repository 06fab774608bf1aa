"""Ways into somebody else's forward pass that leave nothing on the model.

A hook on a module would be copied by `deepcopy`, break `torch.save`, and switch off fused attention.
"""

import threading
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar, cast

import torch
from torch import nn
from torch.nn.modules import module as module_hooks
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack, _pop_mode, _push_mode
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
        self.enter, self.leave, self._fail = enter, leave, fail
        self.thread: int | None = None  # once set, other threads are passed over

    def attach(self) -> None:
        if self not in _attached:
            _attached.append(self)
            for table, entry in _ENTRIES:
                table[_KEY] = entry

    def detach(self) -> None:
        self.thread = None
        if self in _attached:
            _attached.remove(self)
        if not _attached:
            for table, _ in _ENTRIES:
                table.pop(_KEY, None)

    def call(self, hook: Callable[..., None], *arguments: Any) -> None:
        if self.thread in (None, threading.get_ident()) and not torch._C._is_tracing():
            try:
                hook(*arguments)
            except Exception as error:
                self._fail(error)


def _before(module: nn.Module, args: tuple[Any, ...]) -> None:
    if not torch.compiler.is_compiling():
        for hooks in tuple(_attached):
            hooks.call(hooks.enter, module, args)


def _after(module: nn.Module, args: tuple[Any, ...], *rest: Any) -> None:
    if not torch.compiler.is_compiling():
        for hooks in tuple(_attached):
            hooks.call(hooks.leave, module, args, *(rest if len(rest) == 2 else (None, None)))


_attached: list[ModuleHooks] = []
# One pair of hooks under one key for ever. Compiled code is compiled again for each key that it meets, and
# register_module_forward_hook takes a new one each time: after eight, the model would run uncompiled.
_KEY = RemovableHandle(OrderedDict()).id
_ENTRIES: tuple[tuple[dict[int, Any], object], ...] = (
    (module_hooks._global_forward_hooks_with_kwargs, True),
    (module_hooks._global_forward_hooks_always_called, True),
    (module_hooks._global_forward_pre_hooks, _before),
    (module_hooks._global_forward_hooks, _after),
)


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
    default_device = getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None)  # it must stay lowest
    modes.insert(modes[:1] == [default_device], mode)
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
