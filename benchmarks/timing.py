"""Timing and memory, for benchmarks that compare calls within one run."""

import time
from collections.abc import Callable
from statistics import median

import torch
from torch.profiler import ProfilerActivity, profile


def interleaved(calls: list[Callable[[], object]], rounds: int) -> list[float]:
    """The median CPU time of each call, taken in turns after one warm-up, on one thread."""
    torch.set_num_threads(1)
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(rounds + 1):
        for call, seen in zip(calls, times, strict=True):
            start = time.process_time()
            call()
            seen.append(time.process_time() - start)
    return [median(seen[1:]) for seen in times]


def peak_bytes(call: Callable[[], object]) -> int:
    """The most memory that PyTorch holds at once during the call, beyond what it held before."""
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        call()
    events = [event for event in profiler.profiler.kineto_results.events() if event.name() == "[memory]"]
    held = peak = 0
    for event in sorted(events, key=lambda event: event.start_ns()):
        held += event.nbytes()
        peak = max(peak, held)
    return peak


def parameter_bytes(model: torch.nn.Module) -> int:
    return sum(parameter.nbytes for parameter in model.parameters())


def plain_stack(depth: int, width: int) -> torch.nn.Sequential:
    """A sound ReLU network with ten outputs."""
    layers = [torch.nn.Linear(width, width) for _ in range(depth)]
    for layer in layers:
        torch.nn.init.kaiming_normal_(layer.weight)
        torch.nn.init.zeros_(layer.bias)
    hidden = [part for layer in layers for part in (layer, torch.nn.ReLU())]
    return torch.nn.Sequential(*hidden, torch.nn.Linear(width, 10))
