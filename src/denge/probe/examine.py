"""The whole examination: one measured pass, and the further experiments that it shows to be worthwhile."""

from collections.abc import Iterator
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from denge._autograd import autograd_nodes, leaves_of
from denge._skipped import Skipped
from denge._torch_private import AnyDropout
from denge.probe.experiments.changed_samples import could_mix_samples, find_leak
from denge.probe.experiments.eval_pass import masks_in_eval_mode
from denge.probe.experiments.few_steps import take_few_steps
from denge.probe.experiments.measured_pass import measured_pass
from denge.probe.experiments.non_finite_origin import find_origin
from denge.probe.experiments.second_pass import masks_of_second_pass
from denge.probe.experiments.without_dropout import remeasure_without_dropout
from denge.probe.measurements import Kind, Leak, Measurements, Pass, UnlistedTensor
from denge.probe.optimizer import read_optimizer, resolve_optimizer
from denge.probe.recorder import Recorder
from denge.probe.sandbox import sandboxed
from denge.probe.task import Task


def examine(task: Task, optimizer: Any = None) -> Measurements:
    with sandboxed(task) as sandbox:
        optimizer = resolve_optimizer(optimizer, task.model)
        recorder, first = measured_pass(sandbox)
        skipped = list(_unseen(first))
        if next((op.shape[:1] for op in first.ops if op.kind is Kind.INPUT), None) == (1,):
            skipped.append(Skipped("differences between samples", "the batch holds one sample"))
        origin = find_origin(sandbox, first)
        repeat = after_few_steps = None
        evaluation: Pass | None = None
        leak: Leak | Skipped | None = None
        if origin is None:
            if first.masks:
                repeat = masks_of_second_pass(sandbox)
                remeasure_without_dropout(sandbox, first)
                in_eval = masks_in_eval_mode(sandbox)
                if isinstance(in_eval, Skipped):
                    skipped.append(in_eval)
                else:
                    evaluation = in_eval
            after_few_steps = take_few_steps(sandbox, first)
            if could_mix_samples(first):
                leak = find_leak(sandbox, first)
        else:
            skipped.append(Skipped("dropout masks, zero weights and batch-leak", "values are not finite"))
        return Measurements(
            first,
            sandbox.loss_source,
            task.targets is not None,
            read_optimizer(optimizer, recorder.parameters) if optimizer else None,
            repeat,
            evaluation,
            after_few_steps,
            origin,
            leak if isinstance(leak, Leak) else None,
            tuple(_unlisted(recorder, optimizer)),
            _routed(task.model),
            (*skipped, *([leak] if isinstance(leak, Skipped) else [])),
            _idle_dropouts(task.model, first),
        )


def _unseen(first: Pass) -> Iterator[Skipped]:
    for name, path in dict.fromkeys((op.name, op.path) for op in first.ops if op.kind is Kind.OPAQUE):
        if name == "TorchScript":
            yield Skipped(f"the inside of {path}", "TorchScript cannot be seen into")
        else:
            reason = "it ran as TorchScript, in an extension or on another thread"
            yield Skipped(f"some code before {path or 'the output'}", reason)


def _unlisted(recorder: Recorder, optimizer: Optimizer | None) -> Iterator[UnlistedTensor]:
    """A tensor that the optimiser was handed separately does get trained."""
    known = {id(parameter) for parameter in recorder.parameters.values()}
    known |= {id(p) for group in (optimizer.param_groups if optimizer else []) for p in group["params"]}
    for op, tensor, owner_type in recorder.unlisted:
        leaves: list[Tensor] = [tensor] if tensor.is_leaf else leaves_of(autograd_nodes(tensor))
        if not any(id(leaf) in known for leaf in leaves):
            yield UnlistedTensor(op.path, owner_type, tuple(tensor.shape))


def _idle_dropouts(model: nn.Module, first: Pass) -> tuple[str, ...]:
    ran = {op.path for op in first.ops if op.inside_model}
    return tuple(
        path
        for path, module in model.named_modules()
        if isinstance(module, AnyDropout) and module.p > 0 and path not in ran
        if any(f"{other}.".startswith(path[: path.rfind(".") + 1]) for other in ran)
    )


def _routed(model: nn.Module) -> frozenset[str]:
    return frozenset(
        f"{path}.{name}".lstrip(".")
        for path, module in model.named_modules()
        if isinstance(module, nn.ModuleList | nn.ModuleDict)
        for name, _ in module.named_children()
    )
