"""What each layer is to the network: the end of a residual branch, or a link in a plain stack."""

from dataclasses import dataclass

from denge.analysis.residuals import residuals
from denge.probe.measurements import Kind, Op, Pass

_KEEP_THE_UNITS = (Kind.NORM, Kind.DROPOUT, Kind.AFFINE)
_FLATTENING = ("flatten", "view", "reshape", "squeeze", "contiguous", "to", "float", "mean")


@dataclass(frozen=True)
class Branch:
    end: Op  # the last layer, or the norm after it
    activation: str | None  # between that and the sum


def branches(run: Pass, scales: set[Op]) -> list[Branch]:
    """The residual branches. `scales` are the operations that apply a norm's scale."""
    return [ending for each in residuals(run) if (ending := _ending(each.branch, scales))]


def _ending(op: Op, scales: set[Op]) -> Branch | None:
    activation = None
    while op.weights is None and op not in scales:
        gated = op.kind is Kind.AFFINE and op.name == "mul" and any(p.made_from for p in op.parents)
        if gated or not op.signals or op.kind in (Kind.NORM, Kind.SUM):
            return None
        activation = activation or op.function
        op = op.pointwise_root or max(op.signals, key=lambda parent: (len(parent.shape), parent.shape))
    return Branch(op, activation)


def next_in_stack(run: Pass, layer: Op) -> tuple[Op, str] | None:
    """The only layer that `layer` feeds, unit for unit, and the one activation between them."""
    functions: list[str] = []
    frontier, reached = [layer], set()
    seen = set(frontier)
    while frontier:
        op = frontier.pop()
        for after in run.consumers[op]:
            if after.weights is not None:
                reached.add(after)
            elif not _keeps_pairs(after):
                return None
            elif after not in seen:
                seen.add(after)
                frontier.append(after)
                functions += [after.function] if after.kind is Kind.ACTIVATION and after.function else []
    return (reached.pop(), functions[0]) if len(reached) == len(functions) == 1 else None


def _keeps_pairs(op: Op) -> bool:
    pointwise = op.kind is Kind.ACTIVATION or op.pointwise_root is not None
    return pointwise or op.kind in _KEEP_THE_UNITS or op.name in _FLATTENING or "pool" in op.name
