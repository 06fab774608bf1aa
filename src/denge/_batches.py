"""What a batch is, and how a model and a batch give a loss."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from denge._errors import DengeError

Loss = Callable[[Any, Any], Tensor]
Step = Callable[[Any, Any], Tensor]
_PLAIN = (int, float, str, type(None))


def tensors_in(value: Any) -> Iterator[Tensor]:
    """Every tensor inside nested sequences, mappings and dataclasses."""
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, PackedSequence):
        yield value.data
    elif isinstance(value, list | tuple):
        for item in value:
            if isinstance(item, Tensor):  # the usual case, spared a generator of its own
                yield item
            elif not isinstance(item, _PLAIN):
                yield from tensors_in(item)
    elif isinstance(value, Mapping):
        for item in value.values():
            yield from tensors_in(item)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        for field in dataclasses.fields(value):
            yield from tensors_in(getattr(value, field.name))


def map_tensors(function: Callable[[Tensor], Any], value: Any) -> Any:
    """A copy of the nested `value` with `function` applied to each tensor. Mappings become dicts."""
    if isinstance(value, Tensor):
        return function(value)
    if isinstance(value, PackedSequence):
        data = function(value.data)
        return value.to(data.device)._replace(data=data)
    if isinstance(value, list | tuple):
        items = [map_tensors(function, item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if isinstance(value, Mapping):
        return {key: map_tensors(function, item) for key, item in value.items()}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = [field.name for field in dataclasses.fields(value) if field.init]
        return dataclasses.replace(value, **{n: map_tensors(function, getattr(value, n)) for n in fields})
    return value


def device_of(model: nn.Module) -> torch.device:
    return next((parameter.device for parameter in model.parameters()), torch.device("cpu"))


def to_device(batch: Any, device: torch.device) -> Any:
    return map_tensors(lambda tensor: tensor.to(device), batch)


def split_batch(batch: Any) -> tuple[Any, Any]:
    """`(inputs, targets)` of a batch: a tensor, a mapping of keywords, or a sequence ending in targets."""
    if not isinstance(batch, list | tuple) or isinstance(batch, PackedSequence):
        return batch, None
    if len(batch) == 1:
        return batch[0], None
    return (batch[0] if len(batch) == 2 else tuple(batch[:-1])), batch[-1]


def call_model(model: nn.Module, inputs: Any) -> Any:
    """A mapping is passed as keywords, and a tuple or list as positional arguments."""
    if isinstance(inputs, Mapping):
        return model(**inputs)
    if isinstance(inputs, list | tuple) and not isinstance(inputs, PackedSequence):
        return model(*inputs)
    return model(inputs)


def own_loss(output: Any) -> Tensor | None:
    """The `loss` that an output carries, as Transformers' outputs do."""
    loss = output.get("loss") if isinstance(output, Mapping) else getattr(output, "loss", None)
    return loss if isinstance(loss, Tensor) else None


def scalar_loss(value: Any) -> Tensor:
    if not isinstance(value, Tensor):
        raise DengeError(
            f"The loss is a {type(value).__name__}, not a tensor. Return the tensor itself, without .item()."
        )
    if value.numel() != 1:
        raise DengeError(
            f"The loss has shape {tuple(value.shape)}, but must be a scalar. Reduce it, for example with "
            ".mean()."
        )
    return value.reshape(()) if value.dim() else value


def batch_loss(model: nn.Module, batch: Any, loss: Loss | None, step: Step | None) -> Tensor:
    """The training loss of one batch, which is moved to the model's device."""
    batch = to_device(batch, device_of(model))
    if step is not None:
        return scalar_loss(step(model, batch))
    inputs, targets = split_batch(batch)
    output = call_model(model, inputs)
    value = own_loss(output) if loss is None else loss(output, targets)
    if loss is None and value is None:
        raise DengeError(
            "There is no loss to train on: the model's output carries none. "
            "Pass loss=, such as F.cross_entropy, or step=."
        )
    return scalar_loss(value)
