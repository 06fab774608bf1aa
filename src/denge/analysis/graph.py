"""Questions about the graph of a pass that both the rules and the repairs ask."""

from denge.probe.measurements import Kind, Op, Pass

_ON_THE_WAY = (Kind.RESHAPE, Kind.AFFINE, Kind.NORM, Kind.DROPOUT)
_LOOK_AHEAD = 12  # enough for a hand-written norm and a hand-written GELU


def activation_fed(run: Pass, layer: Op) -> Op | None:
    """The activation that a layer's output goes into, past any bias, norm, pooling or dropout."""
    frontier = [layer]
    for _ in range(_LOOK_AHEAD):
        following = dict.fromkeys(consumer for op in frontier for consumer in run.consumers[op])
        if found := [op for op in following if op.kind is Kind.ACTIVATION]:
            return min(found, key=lambda op: op.index)
        frontier = [op for op in following if _on_the_way(op)]
    return None


def fewest_layers(run: Pass) -> dict[Op, int]:
    """For each value, the fewest layers on any way to it from the input. Skip connections keep it small."""
    fewest: dict[Op, int] = {}
    for op in run.ops:
        if op.from_input:
            # A mask comes straight from the input too, but is no short cut for the signal.
            ways = [fewest[parent] for parent in op.signals if fewest[parent] or _joins_whole(parent, op)]
            before = min(ways, default=0)
            fewest[op] = before + (op.weights is not None)
    return fewest


def _joins_whole(parent: Op, op: Op) -> bool:
    return op.name in ("cat", "concat") or (op.kind is Kind.SUM and parent.shape == op.shape)


def _on_the_way(op: Op) -> bool:
    return op.kind in _ON_THE_WAY or op.pointwise_root is not None or "pool" in op.name
