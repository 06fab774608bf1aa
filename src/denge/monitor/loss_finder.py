"""Finds a script's losses by how they are made from the model's output.

The training loss is what `backward()` is called on. The validation loss is a value made from an output in
the same way, with no `backward()` after it. That holds for a hand-written loss as for one of PyTorch's.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

from denge._batches import tensors_in
from denge._torch_private import inside_transform, jit_is_tracing
from denge.monitor.live import BACKWARD
from denge.monitor.wrappers import local
from denge.probe import operations
from denge.probe.operations import Call

MOST_RECIPES = 16
_HANDED_ON = operations.RESHAPES | {"cat", "concat", "stack"}


@dataclass(frozen=True, slots=True)
class _Derived:
    recipe: int  # equal for values that the same operations made from an output
    samples: int
    value: Tensor | None = None  # of a scalar, before any scaling for accumulation or mixed precision
    summed: bool = False


class LossFinder(TorchFunctionMode):
    """Switch it on between the model's calls."""

    def __init__(self, on_training: Callable[[Tensor], None], fail: Callable[[Exception], None]) -> None:
        super().__init__()
        self.in_backward = False
        self._on_training, self._fail = on_training, fail
        self._derived = WeakTensorKeyDictionary()
        self._recipes: set[int] = set()
        self._training = True
        self._unclaimed: list[tuple[Tensor, int]] = []
        self._total: Tensor | float = 0.0
        self._samples = 0

    def note_output(self, output: Any, *, training: bool) -> None:
        self._settle()
        self._training = training
        tensors = [tensor for tensor in tensors_in(output) if tensor.is_floating_point()]
        batches = [tensor for tensor in tensors if tensor.dim() and not tensor.is_nested]
        samples = max(len(batches[0]), 1) if batches else 1
        for position, tensor in enumerate(batches):
            self._derived[tensor] = _Derived(hash(("output", position)), samples)
        for position, tensor in enumerate(tensor for tensor in tensors if not tensor.dim()):
            self._note(tensor, hash(("scalar", position)), samples)

    def take_validation(self) -> Tensor | None:
        """The mean of the validation losses since this was last called."""
        self._settle()
        total, samples, self._total, self._samples = self._total, self._samples, 0.0, 0
        return total / samples if isinstance(total, Tensor) else None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_compiling():
            return func(*args, **kwargs)
        if func in BACKWARD:
            self._guarded(self._note_backward, args[0])
            self.in_backward = True
            try:
                return func(*args, **kwargs)
            finally:
                self.in_backward = False
        result = func(*args, **kwargs)
        if isinstance(result, Tensor) and not jit_is_tracing():
            self._guarded(self._follow, operations.intercepted(func, args, kwargs), result)
        return result

    def _guarded(self, action: Callable[..., None], *arguments: Any) -> None:
        try:
            action(*arguments)
        except Exception as error:
            self._fail(error)

    def _follow(self, call: Call, result: Tensor) -> None:
        parents = [d for t in tensors_in((call.args, call.kwargs)) if (d := self._derived.get(t)) is not None]
        if not parents or call.name in operations.SHAPED_LIKE or call.name in operations.QUERIES:
            return
        first = parents[0]
        if call.name in operations.FIRST_ARGUMENT_ONLY and call.args[0] not in self._derived:
            return
        if call.name in _HANDED_ON or (len(parents) == 1 and self._only_rescales(call, first)):
            self._derived[result] = first
            return
        recipe = hash((call.name, *(parent.recipe for parent in parents)))
        summed = call.name == "sum" or (first.summed and call.name in ("neg", "mul"))
        self._note(result, recipe, first.samples, _terms_summed(call), summed)

    def _only_rescales(self, call: Call, scalar: _Derived) -> bool:
        """As by the steps of accumulation, a loss scale, or a penalty that validation leaves out."""
        if scalar.value is None:
            return False
        negative = any(isinstance(argument, int | float) and argument < 0 for argument in call.args)
        if call.name == "div":  # the division that makes a mean of a sum is part of the loss
            return not negative and not scalar.summed and isinstance(call.args[1], int | float)
        return call.name in ("add", "mean", "sum") or (call.name == "mul" and not negative)

    def _note(self, tensor: Tensor, recipe: int, samples: int, terms: int = 1, summed: bool = False) -> None:
        value = None
        if not tensor.dim() and tensor.is_floating_point() and not inside_transform(tensor):
            value = local(tensor).float() / terms  # a copy, since the loop may change its own in place
            if recipe in self._recipes and not (self._training and tensor.requires_grad):
                self._unclaimed.append((value, samples))
        self._derived[tensor] = _Derived(recipe, samples, value, summed)

    def _note_backward(self, loss: Any) -> None:
        self._unclaimed.clear()  # made in eval mode, but trained on
        derived = next((self._derived.get(tensor) for tensor in tensors_in(loss)), None)
        if derived is not None and derived.value is not None:
            if len(self._recipes) < MOST_RECIPES:
                self._recipes.add(derived.recipe)
            self._on_training(derived.value)

    def _settle(self) -> None:
        for value, samples in self._unclaimed:
            self._total = value * samples + self._total
            self._samples += samples
        self._unclaimed.clear()


def _terms_summed(call: Call) -> int:
    """Validation often sums a criterion that training averages."""
    if call.name not in operations.CRITERIA or call.kwargs.get("reduction") != "sum":
        return 1
    prediction = call.argument(0, "input")
    by_class = call.name in ("cross_entropy", "nll_loss")
    return max(
        int(prediction.numel() // (prediction.shape[min(1, prediction.dim() - 1)] if by_class else 1)), 1
    )
