"""One forward pass that finds every weight in use, and how to write it."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from denge.probe import masks, operations
from denge.probe.bench import Bench
from denge.probe.measurements import Kind, Op, Pass
from denge.probe.operations import Call
from denge.probe.tracer import Tracer
from denge.probe.weight_use import WeightUse
from denge.probe.weights import describe_weights
from denge.repair.slots import Slot, find_slot


@dataclass(eq=False)
class Site:
    """A weight matrix, and the calls that apply it."""

    calls: list[Op]
    slot: Slot | None
    parameters: tuple[str, ...]
    layout: str  # "dense", "conv", "embedding", or a recurrent layer's "recurrent" and "state"
    unit_axis: int
    fan_in: float
    fan_out: float
    biases: list[Slot] = field(default_factory=list)
    padding_row: int | None = None
    ordinary: bool = True  # not a grouped or transposed convolution
    strided: bool = False

    @property
    def op(self) -> Op:
        return self.calls[0]


@dataclass(frozen=True)
class NormSite:
    op: Op
    scale: Slot | None
    shift: Slot | None


@dataclass(frozen=True)
class Survey:
    run: Pass
    sites: list[Site]
    norms: list[NormSite]


class QuietTracer(Tracer):
    """Runs with dropout off, and lets batch norm pass a single value."""

    def execute(self, call: Call, op: Op, use: WeightUse | None) -> Any:
        if call.function is torch.nn.functional.batch_norm:
            x = call.argument(0, "input")
            if x.numel() == x.shape[1]:
                return x.clone()
        return masks.run_quietly(self, call, op)


def run_forward(bench: Bench, tracer: Tracer) -> None:
    if bench.task.step is not None:
        bench.loss(tracer)  # with gradients, which a step may take itself
        return
    with torch.no_grad():
        bench.forward(tracer, bench.task.inputs)


def survey(bench: Bench) -> Survey:
    bench.reset()
    surveyor = _Surveyor(bench.task.model)
    run_forward(bench, surveyor)
    bench.reset()
    return Survey(Pass(surveyor.ops, surveyor.outputs), list(surveyor.sites.values()), surveyor.norms)


class _Surveyor(QuietTracer):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__(model)
        self.sites: dict[tuple[Any, ...], Site] = {}
        self.norms: list[NormSite] = []
        self._site_of: dict[Op, Site] = {}

    def execute(self, call: Call, op: Op, use: WeightUse | None) -> Any:
        if use is not None and not torch._C._functorch.is_functorch_wrapped_tensor(use.weight):
            op.weights = describe_weights(self, use)
            if use.layout == "recurrent":
                self._add_recurrent(call, op, use)
            else:
                self._add_layer(call, op, use)
        elif op.kind is Kind.NORM and op.name in operations.NORMS:
            position = 3 if op.name in ("batch_norm", "instance_norm") else 2
            scale, shift = call.argument(position, "weight"), call.argument(position + 1, "bias")
            raw = call.function in (torch.batch_norm, torch.instance_norm)  # its arguments are reordered
            self.norms.append(NormSite(op, *(None if raw else self._slot(t) for t in (scale, shift))))
        elif op.kind is Kind.AFFINE and op.name in ("add", "mul"):
            self._add_by_hand(call, op)
        return super().execute(call, op, use)

    def _add_layer(self, call: Call, op: Op, use: WeightUse) -> None:
        site = self._site_of[op] = self._site(
            op, use.weight, use.layout, use.unit_axis, use.fan_in, use.fan_out
        )
        if site.op is op:
            site.biases = [slot for bias in use.biases if (slot := self._slot(bias))]
        if use.layout == "embedding":
            site.padding_row = call.argument(2 if op.name == "embedding" else 10, "padding_idx")
        elif use.layout == "conv":
            site.ordinary = op.name in operations.CONVOLUTIONS and call.argument(6, "groups", default=1) == 1
            site.strided = bool((torch.as_tensor(call.argument(3, "stride", default=1)) > 1).any())

    def _add_recurrent(self, call: Call, op: Op, use: WeightUse) -> None:
        stacked = op.name in operations.RECURRENT
        site = None
        for tensor in operations.recurrent_arguments(call)[0] if stacked else call.args[2:]:
            if not isinstance(tensor, Tensor) or not self.is_weight(tensor):
                continue
            if tensor.dim() == 2:
                layout = "state" if "weight_hh" in self.largest_parameter(tensor) else "recurrent"
                site = self._site(op, tensor, layout, 0, tensor.shape[1], tensor.shape[0])
            elif site is not None and site.calls == [op] and (slot := self._slot(tensor)):
                site.biases.append(slot)

    def _add_by_hand(self, call: Call, op: Op) -> None:
        """A bias added after `x @ w`, or the scale of a norm that is written out."""
        source = op.signals[0]
        while source.name in operations.SAME_AXES and source.signals:
            source = source.signals[0]
        vectors = [t for t in call.args[:2] if isinstance(t, Tensor) and t.numel() == max(t.shape, default=0)]
        slot = next((slot for vector in vectors if (slot := self._slot(vector))), None)
        if slot is None:
            return
        site = self._site_of.get(source)
        if op.name == "mul" and source.kind is Kind.NORM and source.name not in operations.NORMS:
            self.norms.append(NormSite(op, slot, None))
        elif op.name == "add" and site and source.weights and site.layout != "embedding":
            fits = source is site.op and slot.shape.numel() == source.weights.units
            site.biases = site.biases or ([slot] if fits else [])

    def _site(self, op: Op, weight: Tensor, layout: str, axis: int, fan_in: float, fan_out: float) -> Site:
        key = (self.largest_parameter(weight), weight.storage_offset(), weight.numel())
        if key not in self.sites:
            names = tuple(sorted(self._source(weight).made_from))
            self.sites[key] = Site([], find_slot(self, weight), names, layout, axis, fan_in, fan_out)
        self.sites[key].calls.append(op)
        return self.sites[key]

    def _slot(self, tensor: object) -> Slot | None:
        return find_slot(self, tensor) if isinstance(tensor, Tensor) and self.is_weight(tensor) else None
