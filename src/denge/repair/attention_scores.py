"""Scales down the layers that make queries and keys, where attention would start saturated."""

from torch import Tensor

from denge.probe import operations
from denge.probe.measurements import Kind, Op
from denge.probe.recorder import Recorder
from denge.probe.sandbox import Sandbox
from denge.repair.find_weights import LayerSite, WeightsInUse, run_forward

# The lead of a typical query's best score: the highest that is left alone, and that of scores of std 1.
HIGHEST_LEAD, USUAL_LEAD = 1.0, 0.4
ROUNDS = 3  # a lead beyond 85 cannot be measured


def calm_attention(sandbox: Sandbox, found: WeightsInUse, sites: list[LayerSite]) -> set[LayerSite]:
    """Return the sites that were scaled down."""
    by_key = {call.key: site for site in sites for call in site.calls}
    attends = any(op.name in ("softmax", "exp", operations.ATTENTION) for op in found.run.hidden)
    scaled: set[LayerSite] = set()
    for _ in range(ROUNDS if attends else 0):
        recorder = Recorder(sandbox.task.model, without_dropout=True)
        run_forward(sandbox, recorder)
        factors: dict[LayerSite, float] = {}
        for op in recorder.finish().ops:
            if op.attention and op.attention.lead > HIGHEST_LEAD:
                for layer in score_layers(op.attention.softmax):
                    if layer.key in by_key:
                        factors[by_key[layer.key]] = (USUAL_LEAD / op.attention.lead) ** 0.5
        for site, factor in factors.items():

            def shrink(values: Tensor, factor: float = factor) -> None:
                values.detach().mul_(factor)

            for weights in filter(None, (site.weight_site, *site.biases)):
                weights.edit(shrink)
        if not factors:
            break
        scaled |= set(factors)
    return scaled


def score_layers(softmax: Op) -> set[Op]:
    """The layers whose weights the scores grow with."""
    pending = softmax.signals[: 2 if softmax.name == operations.ATTENTION else None]
    seen = set(pending)
    while pending:
        op = pending.pop()
        if op.weights is None and op.kind is not Kind.NORM:  # a norm would undo any scale
            pending += set(op.signals) - seen
            seen.update(op.signals)
    return {op for op in seen if op.weights is not None and op.weights.layout != "embedding"}
