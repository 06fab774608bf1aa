"""Watches a program that knows nothing of denge, by finding its models, optimisers and losses."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_module_registration_hook
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from denge._skipped import Skipped
from denge._torch_private import insert_mode, remove_mode, without_function_modes
from denge.diagnosis.ignoring import Ignored
from denge.monitor.announcer import logger
from denge.monitor.hooks import ModuleHooks, no_warning_of_hooks, uncompiled
from denge.monitor.loss_finder import LossFinder
from denge.monitor.ranks import own_rank
from denge.monitor.updates import held_by
from denge.monitor.watcher import Watcher
from denge.monitor.wrappers import bare_model, one_model
from denge.report.history import History
from denge.report.report import Report

# An optimiser that first steps within this many steps of a run works beside the others. Later, it begins
# another run: a second phase, or the next fold.
YOUNG = 10
MOST_RUNS = 10
MOST_WAITING = 64  # losses, while a GradScaler skips steps or gradients accumulate
_LOSS_RULES = ("diverging", "overfitting", "underfitting")
_NO_VALIDATION = Skipped(
    "overfitting and underfitting",
    "the script was not seen to compute its training loss on other batches, with no backward() after it",
)


class Discovery:
    def __init__(self, ignored: Ignored) -> None:
        self._ignored = ignored
        self._hooks = ModuleHooks(self._enter, self._leave, self._fail)
        self._finder = LossFinder(self._note_training_loss, self._fail)
        self._called: WeakKeyDictionary[nn.Module, bool] = WeakKeyDictionary()  # false: only seen built
        self._depth = 0
        self._watcher: Watcher | None = None
        self._optimizers: list[Optimizer] = []
        self._known: WeakSet[Optimizer] = WeakSet()
        self._with_own_loss: WeakSet[Optimizer] = WeakSet()
        self._losses: list[Tensor] = []
        self._reports: list[Report] = []
        self._skipped: list[Skipped] = []
        self._failed = False
        self._rank = 0

    @contextmanager
    def watching(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.callback(self._guarded, self._finish)
            stack.enter_context(no_warning_of_hooks())
            stack.enter_context(register_module_module_registration_hook(self._note_built))
            stack.enter_context(register_optimizer_step_pre_hook(self._before_step))
            stack.enter_context(register_optimizer_step_post_hook(self._after_step))
            stack.callback(remove_mode, self._finder)
            stack.callback(self._hooks.detach)
            self._hooks.attach()
            self._hooks.thread = threading.get_ident()
            yield

    def reports(self) -> list[Report]:
        """One for each run of training, and at least one."""
        if self._reports:
            *earlier, last = self._reports
            return [*earlier, replace(last, skipped=[*last.skipped, *self._skipped])]
        skipped = Skipped("everything", "no optimiser of torch.optim was seen to step a module's parameters")
        history = History(0, {}, None, [], self._rank or own_rank())
        return [Report("The script", [], [], self._skipped or [skipped], history)]

    def _fail(self, error: Exception) -> None:
        if not self._failed:
            self._failed = True
            self._hooks.detach()
            self._skipped.append(Skipped("later losses and models", f"denge stopped looking on {error!r}"))
            logger.error("denge has stopped looking after an error; the script goes on.", exc_info=error)

    def _guarded(self, action: Callable[..., object], *arguments: Any) -> None:
        try:
            action(*arguments)
        except Exception as error:
            self._fail(error)

    def _note_built(self, parent: nn.Module, name: str, child: nn.Module | None) -> None:
        """A model whose own forward() is called directly, or compiled in place, is never seen to run."""
        if not torch.compiler.is_compiling():
            self._guarded(self._called.setdefault, parent, False)

    def _enter(self, module: nn.Module, args: tuple[Any, ...]) -> None:
        if self._depth:
            self._depth += 1
        elif not self._elsewhere() and next(module.parameters(), None) is not None:
            self._depth = 1
            if not self._called.get(bare := bare_model(module)):
                self._called.pop(bare, None)  # so that models are listed in the order they run
                self._called[bare] = True
            remove_mode(self._finder)

    def _leave(
        self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any] | None, out: Any
    ) -> None:
        if self._depth:
            self._depth -= 1
            if not self._depth:
                with without_function_modes():
                    self._finder.note_output(out, training=bare_model(module).training)
                insert_mode(self._finder)

    def _elsewhere(self) -> bool:
        """The model is running again for a checkpoint, or for denge."""
        return self._finder.in_backward or (self._watcher is not None and self._watcher.busy)

    @uncompiled
    def _before_step(self, *_: object) -> None:
        self._depth = 0
        remove_mode(self._finder)
        if not self._failed:
            self._guarded(self._log_validation)

    @uncompiled
    def _after_step(self, optimizer: Optimizer, *_: object) -> None:
        if not self._failed:
            self._guarded(self._note_step, optimizer)

    def _note_step(self, optimizer: Optimizer) -> None:
        if self._losses:
            self._with_own_loss.add(optimizer)
        if optimizer not in self._optimizers:
            self._adopt(optimizer)
        self._log_training()

    def _adopt(self, optimizer: Optimizer) -> None:
        if len(self._reports) >= MOST_RUNS or not self._owners([optimizer]):
            return
        steps = self._watcher.journal.step if self._watcher else 0
        beside = self._watcher is not None and (steps <= YOUNG or optimizer in self._known)
        optimizers = [*self._optimizers, optimizer] if beside else [optimizer]
        self._known.add(optimizer)
        self._close(keep=steps > YOUNG)
        if len(self._reports) >= MOST_RUNS:
            self._skipped.append(Skipped("later runs of training", f"only {MOST_RUNS} are watched"))
            return
        self._optimizers, self._rank = optimizers, own_rank()
        rivals = self._has_rival_losses()
        ignored = Ignored((*self._ignored.entries, *((rule, "") for rule in _LOSS_RULES if rivals)))
        self._watcher = Watcher(one_model(self._owners(optimizers)), ignored, compiled=False)
        self._watcher.start(optimizers, steps if beside and steps <= YOUNG else 1)

    def _has_rival_losses(self) -> bool:
        return sum(optimizer in self._with_own_loss for optimizer in self._optimizers) > 1

    def _owners(self, optimizers: list[Optimizer]) -> list[nn.Module]:
        """The fewest modules that hold the optimisers' parameters, and of equals those that were called."""
        wanted = {parameter for optimizer in optimizers for parameter in held_by(optimizer)}
        shares = {module: wanted.intersection(module.parameters()) for module in list(self._called)}
        owners = []
        for module in sorted(shares, key=lambda each: (-len(shares[each]), not self._called[each])):
            if shares[module] & wanted:
                owners.append(module)
                wanted -= shares[module]
        return sorted(owners, key=list(shares).index)

    def _note_training_loss(self, loss: Tensor) -> None:
        self._losses.append(loss)
        if len(self._losses) >= MOST_WAITING:
            self._log_training()

    def _log_training(self) -> None:
        losses, self._losses = self._losses, []
        if self._watcher is not None and not self._has_rival_losses():
            for loss in losses:
                self._watcher.log({"train_loss": loss})

    def _log_validation(self) -> None:
        loss = self._finder.take_validation()
        if loss is not None and self._watcher is not None and not self._has_rival_losses():
            self._watcher.log({"val_loss": loss})

    def _finish(self) -> None:
        try:
            self._log_training()
            self._log_validation()
        finally:
            self._close(keep=True)

    def _close(self, *, keep: bool) -> None:
        watcher, rivals = self._watcher, self._has_rival_losses()
        self._watcher, self._optimizers = None, []
        if watcher is None:
            return
        watcher.stop()
        if keep:
            report = watcher.report()
            skipped = [entry for entry in report.skipped if "run.log" not in entry.reason]
            if rivals:
                reason = "the optimisers have losses of their own, which may rise by design"
                skipped.append(Skipped(", ".join(_LOSS_RULES), reason))
            elif len(skipped) < len(report.skipped):
                skipped.append(_NO_VALIDATION)
            self._reports.append(replace(report, skipped=skipped))
