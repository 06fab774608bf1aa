"""The time of `init_(..., "data")` beside the lsuv package, and its memory beside a forward pass."""

import torch
from lsuv import lsuv_with_singlebatch
from timing import interleaved, parameter_bytes, peak_bytes, plain_stack

import denge

torch.manual_seed(0)
for width in (64, 256):
    x, model, deep = torch.randn(128, width), plain_stack(100, width), plain_stack(400, width)
    calls = [
        lambda model=model, x=x: denge.init_(model, x, "data"),
        lambda deep=deep, x=x: denge.init_(deep, x, "data"),
        lambda model=model, x=x: lsuv_with_singlebatch(model, x, verbose=False),
    ]
    ours, ours_deep, theirs = interleaved(calls, 3)
    forward = torch.no_grad()(lambda model=model, x=x: model(x))
    ours_peak, forward_peak = (parameter_bytes(model) + peak_bytes(call) for call in (calls[0], forward))
    print(
        f"width {width}: {theirs / ours:.1f}× as fast as lsuv at 100 layers; "
        f"{ours_deep / ours:.1f}× the time at 400; "
        f"peak memory {ours_peak / forward_peak:.2f}× that of a forward pass and the parameters"
    )
