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


def in_steps(name: str, model: nn.Module, x: torch.Tensor) -> None:
    """Print the time of `check` in training steps, with the update, which a sparse gradient makes cheap."""
    y, optimizer = torch.randint(10, (len(x),)), torch.optim.SGD(model.parameters(), lr=1e-3)

    def step() -> None:
        optimizer.zero_grad()
        F.cross_entropy(model(x), y).backward()
        optimizer.step()

    plain, whole = interleaved([step, lambda: denge.check(model, x, y, loss=F.cross_entropy)], 15)
    print(f"whole check, {name}: {whole / plain:.1f} steps ({1000 * whole:.0f} ms)")


def sparse_embedding() -> None:
    table = nn.Embedding(3_000_000, 32, sparse=True)
    model = nn.Sequential(table, nn.Flatten(), nn.Linear(8 * 32, 128), nn.ReLU(), nn.Linear(128, 10))
    in_steps("sparse embedding of 3 million rows", model, torch.randint(3_000_000, (256, 8)))


class RecurrentLoop(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.read, self.carry, self.out = nn.Linear(16, width), nn.Linear(width, width), nn.Linear(width, 10)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        state = x.new_zeros(len(x), self.carry.in_features)
        for turn in range(x.shape[1]):
            state = torch.tanh(self.read(x[:, turn]) + self.carry(state))
        return self.out(state)


def recurrent_loop() -> None:
    for width in (128, 32):
        in_steps(
            f"hand-written loop of 100 turns, width {width}", RecurrentLoop(width), torch.randn(64, 100, 16)
        )


def language_model(shape: tuple[int, int]) -> None:
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").train()
    tokens = torch.randint(50_000, shape)
    batch = {"input_ids": tokens, "labels": tokens}
    calls = [lambda: plain_pass(model, lambda: model(**batch).loss), lambda: denge.check(model, batch)]
    plain, whole = interleaved(calls, 2)
    plain_peak, whole_peak = (parameter_bytes(model) + peak_bytes(call) for call in calls)
    print(f"distilgpt2, {shape} tokens: {whole / plain:.2f}×, peak memory {whole_peak / plain_peak:.2f}×")


if __name__ == "__main__":
    torch.manual_seed(0)
    dense()
    depth()
    sparse_embedding()
    recurrent_loop()
    if "--no-download" not in sys.argv:
        language_model((4, 128))
        language_model((1, 1024))
