"""Keeps track of NaN and infinity in a run, and of the weights from before them."""

from torch import Tensor, nn

from denge.analysis.run import NonFiniteSteps
from denge.monitor.metrics import Metric
from denge.monitor.replay import Invocation, can_run_alone, reproduce
from denge.monitor.wrappers import local
from denge.probe.deferred import DeferredValues
from denge.probe.statistics import measurable
from denge.report.finding import Finding

MOST_KEPT_VALUES = 2**24  # 64 MB of float32; a larger model's weights are not copied
LASTING_LOSSES = 25
LASTING_VALIDATIONS = 2


class Breakdowns:
    def __init__(self, model: nn.Module) -> None:
        self._model = model
        self._finite_weights: dict[str, Tensor] = {}
        self._weights_step: int | None = None
        self._sound_step = 0
        self._reproduced: Finding | None = None
        self._tried = False
        self.scaled = False  # a GradScaler skips the steps whose loss is not finite

    def look_at_weights(self, step: int) -> None:
        if self._weights_step is not None:
            return
        named = self._model.named_parameters()
        weights = {name: local(p) for name, p in named if p.requires_grad and not nn.parameter.is_lazy(p)}
        deferred = DeferredValues()
        spoilt: list[float] = []
        for values in filter(measurable, weights.values()):
            # An infinity alone may be meant, as a forbidden transition is. Otherwise it soon makes a NaN.
            deferred.later(spoilt.append, values.amax().isnan())
        deferred.fetch()
        if any(spoilt):
            self._weights_step = step
            return
        self._sound_step = step
        if sum(map(Tensor.numel, weights.values())) <= MOST_KEPT_VALUES and can_run_alone(self._model):
            self._finite_weights = {name: values.to("cpu", copy=True) for name, values in weights.items()}

    def trace(self, invocation: Invocation | None) -> None:
        """Try, once, to make it happen again."""
        sound = self._weights_step is None
        if invocation and not self._tried and (sound or self._finite_weights) and can_run_alone(self._model):
            self._tried = True
            self._reproduced = reproduce(self._model, invocation, {} if sound else self._finite_weights)

    def summary(self, train: Metric, val: Metric, steps: int) -> NonFiniteSteps:
        lasting = train.broken_in_a_row >= LASTING_LOSSES
        fatal = lasting or self._weights_step is not None
        if fatal:
            loss_step = train.broken_since if train.broken_in_a_row else None
        else:
            loss_step = None if self.scaled else train.first_broken_step
        val_broken = val.broken_in_a_row >= (LASTING_VALIDATIONS if steps else 1)
        val_step = val.broken_since if val_broken else None
        return NonFiniteSteps(
            loss_step, lasting, self._weights_step, self._sound_step, val_step, self._reproduced, self._tried
        )
