"""Puts back whatever running a model changes."""

import copy
from collections import deque
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn


class SavedState:
    """Remembers modules' attributes, tensors and gradients, and restores them at `restore` and on exit."""

    def __init__(self, model: nn.Module) -> None:
        self._seen: dict[int, object] = {}
        self._containers: list[tuple[Any, Any]] = []
        self._tensors: list[tuple[Tensor, Tensor, Tensor, bool]] = []
        self._gradients: list[tuple[Tensor, Tensor | None]] = []
        self._generators: list[tuple[torch.Generator, Tensor]] = []
        self._model = model

    def __enter__(self) -> "SavedState":
        try:
            self.add_module(self._model)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            self.restore()
        except KeyboardInterrupt:  # it must not leave the model half restored
            self.restore()
            raise
        finally:
            for tensor, gradient in self._gradients:
                tensor.grad = gradient

    def add_module(self, root: nn.Module) -> None:
        if id(root) in self._seen:
            return
        for module in root.modules():
            if not self._is_new(module):
                continue
            # A lazy layer rewrites itself when it is filled, and has to stay as it has become.
            if not is_unfilled(module):
                self._add(vars(module))
            if isinstance(module, torch.jit.ScriptModule):
                self._add([*module.parameters(), *module.buffers()])

    def add_tensor(self, tensor: Tensor) -> None:
        if nn.parameter.is_lazy(tensor) or not self._is_new(tensor):
            return
        data = tensor.data
        # Frozen weights are most of a fine-tuned model, and a second copy may not fit on the accelerator.
        frozen = isinstance(tensor, nn.Parameter) and not tensor.requires_grad
        saved = data.to("cpu", copy=True) if frozen else data.clone()
        self._tensors.append((tensor, data, saved, tensor.requires_grad))
        if tensor.is_leaf:
            self._gradients.append((tensor, tensor.grad))
            tensor.grad = None

    def release(self, tensors: Iterable[Tensor]) -> None:
        """Let these tensors keep the values that they now have."""
        released = {id(tensor) for tensor in tensors}
        self._tensors = [entry for entry in self._tensors if id(entry[0]) not in released]

    def restore(self) -> None:
        for container, saved in self._containers:
            if container or saved:
                _refill(container, saved)
        for generator, state in self._generators:
            generator.set_state(state)
        # Writing through .data keeps version counters, so a graph that the caller holds stays valid.
        with torch.inference_mode():
            for _, data, saved, _ in self._tensors:
                if data.layout is not torch.strided or 0 not in data.stride():  # expanded: cannot be written
                    data.copy_(saved)
        for tensor, data, _, requires_grad in self._tensors:
            if data.layout is torch.strided and tensor.data_ptr() != data.data_ptr():
                tensor.data = data
            if tensor.is_leaf:
                tensor.grad = None
                if tensor.requires_grad != requires_grad:
                    tensor.requires_grad_(requires_grad)
        torch.clear_autocast_cache()

    def _add(self, value: Any) -> None:
        if isinstance(value, dict | list | set | deque):
            if not self._is_new(value):
                return
            self._containers.append((value, copy.copy(value) if value else ()))
            for item in value.values() if isinstance(value, dict) else value:
                self._add(item)
        elif isinstance(value, Tensor):
            self.add_tensor(value)
        elif isinstance(value, tuple):
            for item in value:
                self._add(item)
        elif isinstance(value, torch.Generator) and self._is_new(value):
            self._generators.append((value, value.get_state()))

    def _is_new(self, value: object) -> bool:
        new = id(value) not in self._seen
        self._seen[id(value)] = value  # keeping the object keeps its id from being used again
        return new


def is_unfilled(module: nn.Module) -> bool:
    return isinstance(module, nn.modules.lazy.LazyModuleMixin) and module.has_uninitialized_params()


def _refill(container: Any, saved: Any) -> None:
    container.clear()
    if isinstance(container, dict):
        for key in saved:
            container[key] = saved[key]
    elif isinstance(container, set):
        container.update(saved)
    else:
        container.extend(saved)
