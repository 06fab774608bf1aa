"""Copies of a model to train on, and the guard that keeps training away from the original."""

import copy
from typing import Any, TypeVar

import torch
from torch import nn

from denge._autograd import autograd_nodes, leaves_of
from denge._batches import Loss, Step, batch_loss, tensors_in
from denge._errors import DengeError
from denge.training.loop import set_training_mode

Model = TypeVar("Model", bound=nn.Module)


def copy_model(model: Model) -> Model:
    """A deep copy, with tied weights still tied."""
    if not isinstance(model, nn.Module):
        raise DengeError(f"The model is a {type(model).__name__}. Pass an instance of torch.nn.Module.")
    # deepcopy refuses computed tensors, which legacy weight_norm, pruning and cached activations leave.
    computed = {
        id(tensor): tensor.detach().clone()
        for module in model.modules()
        for tensor in tensors_in(vars(module))
        if not tensor.is_leaf
    }
    try:
        return copy.deepcopy(model, computed)
    except Exception as error:
        raise DengeError(
            f"The model cannot be copied, and denge trains only copies ({type(error).__name__}: {error}). "
            "Take open files, locks and the like off the model, or give the module that holds one a "
            "__deepcopy__ method."
        ) from error


def require_independent_loss(model: nn.Module, batch: Any, loss: Loss | None, step: Step | None) -> None:
    """Refuse a loss that, computed on a copy of `model`, would still send gradient to `model` itself.

    It draws random numbers, so call it inside `seeded`.
    """
    trial = copy_model(model)
    set_training_mode(trial)
    # The offending code may run the original too, which would move its batch-norm statistics.
    buffers = [(b, b.detach().clone()) for b in model.buffers() if not nn.parameter.is_lazy(b)]
    try:
        with torch.enable_grad():
            reached = {id(leaf) for leaf in leaves_of(autograd_nodes(batch_loss(trial, batch, loss, step)))}
    finally:
        for buffer, saved in buffers:
            buffer.data.copy_(saved)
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
