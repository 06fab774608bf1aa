"""The time and memory of `check`, as ratios to one plain forward and backward pass.

python benchmarks/check_speed.py [--no-download]
"""

import sys
from collections.abc import Callable

import torch
import torch.nn.functional as F
from timing import interleaved, parameter_bytes, peak_bytes, plain_stack
from torch import nn

import denge
from denge.probe.recorder import Recorder
from denge.probe.sandbox import sandboxed
from denge.probe.task import Task


def plain_pass(model: nn.Module, loss: Callable[[], torch.Tensor]) -> None:
    loss().backward()
    model.zero_grad()


def dense() -> None:
    model, x, y = plain_stack(20, 256), torch.randn(128, 256), torch.randint(10, (128,))
    calls = [lambda: plain_pass(model, lambda: F.cross_entropy(model(x), y))]
    plain, whole = interleaved([*calls, lambda: denge.check(model, x, y, loss=F.cross_entropy)], 30)
    print(f"whole check, MLP 20×256: {whole / plain:.2f}×")
    with sandboxed(Task(model, x, y, F.cross_entropy)) as sandbox:

        def probed_pass() -> None:
            recorder = Recorder(model)
            loss = sandbox.loss(recorder)
            recorder.finish_with(loss, sandbox.gradients(recorder, loss))

        plain, probed = interleaved([*calls, probed_pass], 30)
    print(f"one probed pass, MLP 20×256: {probed / plain:.2f}×")


def depth() -> None:
    x, y = torch.randn(128, 64), torch.randint(10, (128,))
    models = [plain_stack(layers, 64) for layers in (100, 1000)]
    shallow, deep = interleaved([lambda m=m: denge.check(m, x, y, loss=F.cross_entropy) for m in models], 7)
    print(f"check at 1,000 layers against 100: {deep / shallow:.2f}×")


def language_model() -> None:
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").train()
    tokens = torch.randint(50_000, (4, 128))
    batch = {"input_ids": tokens, "labels": tokens}
    calls = [lambda: plain_pass(model, lambda: model(**batch).loss), lambda: denge.check(model, batch)]
    plain, whole = interleaved(calls, 2)
    plain_peak, whole_peak = (parameter_bytes(model) + peak_bytes(call) for call in calls)
    print(f"whole check, distilgpt2: {whole / plain:.2f}×, peak memory {whole_peak / plain_peak:.2f}×")


if __name__ == "__main__":
    torch.manual_seed(0)
    dense()
    depth()
    if "--no-download" not in sys.argv:
        language_model()
