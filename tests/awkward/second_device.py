"""A second device, simulated: it computes on the CPU, has no float64, and does not mix with CPU tensors.

`register` adds the device to the whole process for good, so call it in a process of its own. It shows
where tensors are and what type they have. It says nothing of a real accelerator's speed or missing kernels.
"""

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

DEVICE = "second:0"
aten = torch.ops.aten
# As on a GPU, these take CPU tensors too: a copy between devices, and indices.
MAY_MIX = (aten.copy_, aten.index, aten.index_put_, aten.index_put)


class OnDevice(Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        if held.dtype is torch.float64:
            raise TypeError("The second device has no float64.")
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset(), "dtype": held.dtype}
        tensor = Tensor._make_wrapper_subclass(cls, held.shape, device=DEVICE, **layout)
        tensor.held = held
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return _compute(operation, args, dict(kwargs or {}))

    def __deepcopy__(self, memo):
        copy = self.detach().clone()
        if isinstance(self, torch.nn.Parameter):
            return torch.nn.Parameter(copy, self.requires_grad)
        return copy.requires_grad_(self.requires_grad)

    def tolist(self):
        return self.held.tolist()


def _compute(operation, args, kwargs):
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
    if operation is aten._pack_padded_sequence.default:
        if not args[1].is_cpu:
            raise RuntimeError(f"The lengths are on {DEVICE}, and have to be on the CPU.")
        data, batch_sizes = operation(args[0].held, *args[1:])
        return OnDevice(data), batch_sizes
    if operation.overloadpacket not in MAY_MIX and any(t.is_cpu and t.dim() for t in tensors):
        raise RuntimeError(f"{operation} got tensors on two devices, {DEVICE} and cpu.")
    stays = torch.device(kwargs.get("device") or DEVICE).type != "cpu"
    if "device" in kwargs:
        kwargs["device"] = torch.device("cpu")
    originals = {id(getattr(tensor, "held", tensor)): tensor for tensor in tensors}
    args, kwargs = tree_map_only(OnDevice, lambda tensor: tensor.held, (args, kwargs))
    result = operation(*args, **kwargs)

    def place(tensor):
        if id(tensor) in originals:  # the operation was in place
            return originals[id(tensor)]
        return OnDevice(tensor) if stays else tensor

    return tree_map_only(Tensor, place, result)


def _copy_from(source, target, non_blocking=False):
    getattr(target, "held", target).copy_(getattr(source, "held", source))
    return target


def register():
    """Add the device, and return the library of kernels, which has to be kept alive."""
    _setup_privateuseone_for_python_backend("second")
    # Operations that make a tensor never reach __torch_dispatch__.
    kernels = torch.library.Library("aten", "IMPL")
    for maker in (aten.empty.memory_format, aten.empty_strided.default):
        kernels.impl(maker, lambda *args, op=maker, **kwargs: _compute(op, args, kwargs), "PrivateUse1")
    kernels.impl(aten._copy_from.default, _copy_from, "PrivateUse1")
    return kernels
