"""Copies of a model to train on, and the guard that keeps training away from the original."""

import copy
from typing import TypeVar

import torch
from torch import Tensor, nn

from denge._batches import Step, tensors_in
from denge._errors import DengeError

Model = TypeVar("Model", bound=nn.Module)


def copy_model(model: Model) -> Model:
    """A deep copy, with tied weights still tied."""
    if not isinstance(model, nn.Module):
        raise DengeError(f"The model is a {type(model).__name__}. Pass an instance of torch.nn.Module.")
    stand_ins = {
        id(tensor): stand_in
        for module in model.modules()
        for tensor in tensors_in(vars(module))
        if (stand_in := _copy_by_hand(tensor)) is not None
    }
    try:
        return copy.deepcopy(model, stand_ins)
    except Exception as error:
        raise DengeError(
            f"The model cannot be copied, and denge trains only copies ({type(error).__name__}: {error}). "
            "Take open files, locks and the like off the model, or give the module that holds one a "
            "__deepcopy__ method."
        ) from error


def _copy_by_hand(tensor: Tensor) -> Tensor | None:
    """A copy of a tensor that `deepcopy` refuses, and `None` for any other."""
    if isinstance(tensor, nn.UninitializedBuffer):
        return type(tensor)(tensor.requires_grad, tensor.device, tensor.dtype)  # type: ignore[arg-type]
    if isinstance(tensor, nn.Parameter):
        return None
    # Legacy weight_norm, pruning and cached activations leave computed tensors.
    if not tensor.is_leaf or tensor.layout not in (torch.strided, torch.sparse_coo) or tensor.is_nested:
        return tensor.detach().clone()
    return None


def require_independent(model: nn.Module, leaves: list[Tensor], step: Step | None) -> None:
    """Refuse a loss that, computed on a copy of `model`, has `model`'s own parameters among its leaves."""
    reached = {id(leaf) for leaf in leaves}
    name = next((name for name, parameter in model.named_parameters() if id(parameter) in reached), None)
    if name is not None:
        remedy = (
            "Pass step=lambda model, batch: ... instead, and take the weights from that `model`."
            if step is None
            else "In step(model, batch), use the `model` it is given, not the one outside."
        )
        raise DengeError(
            f"The loss reaches the original model's parameter {name!r}, but a copy is trained. {remedy} "
            "A lambda or a hook stored on the model that refers to the model has the same effect."
        )
