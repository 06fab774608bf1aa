"""The whole examination: one measured pass, and the further experiments that it shows to be worthwhile."""

from collections.abc import Iterator
from typing import Any

from torch import Tensor, nn
from torch.nn.modules.dropout import _DropoutNd
from torch.optim import Optimizer

from denge._autograd import autograd_nodes, leaves_of
from denge._batches import map_tensors
from denge._errors import DengeError
from denge._skipped import Skipped
from denge.probe.bench import Bench, Task, on_bench
from denge.probe.leak import could_mix_samples, find_leak
from denge.probe.measurements import Kind, Leak, Measurements, Pass, Stray
from denge.probe.optimiser import read_optimiser, resolve_optimizer
from denge.probe.origin import find_origin
from denge.probe.recorder import MaskRecorder, Recorder
from denge.probe.tracer import Tracer
from denge.probe.zeros import nudge
from denge.training.seeding import seeded


def examine(task: Task, optimizer: Any = None) -> Measurements:
    with on_bench(task) as bench:
        optimizer = resolve_optimizer(optimizer, task.model)
        recorder, first = measured_pass(bench)
        skipped = list(_unseen(first))
        if next((op.shape[:1] for op in first.ops if op.kind is Kind.INPUT), None) == (1,):
            skipped.append(Skipped("differences between samples", "the batch holds one sample"))
        origin = find_origin(bench, first)
        repeat = evaluation = nudged = None
        leak: Leak | Skipped | None = None
        if origin is None:
            if first.masks:
                repeat = _masks(bench, training=True)
                _remeasure_without_dropout(bench, first)
                try:
                    evaluation = _masks(bench, training=False)
                except DengeError as error:
                    skipped.append(Skipped("dropout in eval mode", f"the model raised {error.__cause__!r}"))
            nudged = nudge(bench, first)
            if could_mix_samples(first):
                leak = find_leak(bench, first, _model_inputs(bench))
        else:
            skipped.append(Skipped("dropout masks, zero weights and batch-leak", "values are not finite"))
        return Measurements(
            first,
            bench.loss_source,
            task.targets is not None,
            read_optimiser(optimizer, recorder.parameters) if optimizer else None,
            repeat,
            evaluation,
            nudged,
            origin,
            leak if isinstance(leak, Leak) else None,
            tuple(_strays(recorder, optimizer)),
            _routed(task.model),
            (*skipped, *([leak] if isinstance(leak, Skipped) else [])),
            _idle_dropouts(task.model, first),
        )


def measured_pass(bench: Bench) -> tuple[Recorder, Pass]:
    """One forward and backward pass in training mode, with every statistic."""
    bench.reset()
    recorder = Recorder(bench.task.model)
    loss = bench.loss(recorder)
    return recorder, recorder.finish_with(loss, bench.gradients(recorder, loss))


def _masks(bench: Bench, *, training: bool) -> Pass:
    """The training pass follows the first without a reset, so the model's own generators move on."""
    if not training:
        bench.reset(training=False)
    recorder = MaskRecorder(bench.task.model)
    bench.loss(recorder)
    return recorder.finish()


def _remeasure_without_dropout(bench: Bench, first: Pass) -> None:
    if not any(op.mask and op.mask.active and op.mask.random for op in first.masks):
        return
    bench.reset()
    recorder = Recorder(bench.task.model, quiet=True)
    with seeded(bench.task.seed):
        bench.loss(recorder)
    quiet = recorder.finish().by_key
    for op in first.ops:
        twin = quiet.get(op.key)
        if twin is not None and twin.kind is op.kind:
            op.signal, op.units, op.criterion, op.norm = twin.signal, twin.units, twin.criterion, twin.norm


def _model_inputs(bench: Bench) -> Any:
    """What the model itself is called with, which takes a pass to learn where a step calls it."""
    if bench.task.step is None:
        return bench.task.inputs
    calls: list[Any] = []

    def keep(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if not calls and not (args and kwargs):
            calls.append(map_tensors(lambda tensor: tensor.detach().clone(), args or kwargs))

    bench.reset()
    with bench.task.model.register_forward_pre_hook(keep, with_kwargs=True):
        bench.loss(Tracer(bench.task.model))
    return calls[0] if calls else None


def _unseen(first: Pass) -> Iterator[Skipped]:
    for name, path in dict.fromkeys((op.name, op.path) for op in first.ops if op.kind is Kind.OPAQUE):
        if name == "TorchScript":
            yield Skipped(f"the inside of {path}", "TorchScript cannot be seen into")
        else:
            reason = "it ran as TorchScript, in an extension or on another thread"
            yield Skipped(f"some code before {path or 'the output'}", reason)


def _strays(recorder: Recorder, optimizer: Optimizer | None) -> Iterator[Stray]:
    """A tensor that the optimiser was handed separately does get trained."""
    known = {id(parameter) for parameter in recorder.parameters.values()}
    known |= {id(p) for group in (optimizer.param_groups if optimizer else []) for p in group["params"]}
    for op, tensor, owner_type in recorder.unlisted:
        leaves: list[Tensor] = [tensor] if tensor.is_leaf else leaves_of(autograd_nodes(tensor))
        if not any(id(leaf) in known for leaf in leaves):
            yield Stray(op.path, owner_type, tuple(tensor.shape))


def _idle_dropouts(model: nn.Module, first: Pass) -> tuple[str, ...]:
    ran = {op.path for op in first.ops if op.inside_model}
    return tuple(
        path
        for path, module in model.named_modules()
        if isinstance(module, _DropoutNd) and module.p > 0 and path not in ran
        if any(f"{other}.".startswith(path[: path.rfind(".") + 1]) for other in ran)
    )


def _routed(model: nn.Module) -> frozenset[str]:
    return frozenset(
        f"{path}.{name}".lstrip(".")
        for path, module in model.named_modules()
        if isinstance(module, nn.ModuleList | nn.ModuleDict)
        for name, _ in module.named_children()
    )
