"""How many of a recurrent layer's gates are saturated. They are computed inside one call, out of sight."""

from torch import Tensor

from denge.probe import operations
from denge.probe.deferred import DeferredValues
from denge.probe.measurements import Op, Units
from denge.probe.operations import Call
from denge.probe.statistics import measurable, widened

ROWS = 64
FLAT_BEYOND = 5.3  # a sigmoid keeps under 2% of its greatest slope from here, and a tanh from half of it


def measure_gates(deferred: DeferredValues, op: Op, call: Call, output: Tensor) -> None:
    """Work out the first layer's gates on some inputs. The outputs stand for its state."""
    x = call.args[0]
    if "relu" in op.name or not measurable(x) or op.key[2] > 2:  # a cell is called at every turn of a loop
        return
    weights = operations.recurrent_arguments(call)[0] if op.name in operations.RECURRENT else call.args[2:]
    terms = []
    for values, matrix in zip((x, output), weights, strict=False):
        rows = values.detach().reshape(-1, values.shape[-1])
        rows = rows[:: len(rows) // ROWS | 1, : matrix.shape[1]]
        terms.append(widened(rows) @ widened(matrix.detach()).T)
    limit = FLAT_BEYOND / 2 if "tanh" in op.name else FLAT_BEYOND
    flat = (terms[0] + terms[1]).abs().gt(limit).float().mean()
    deferred.later(lambda share: setattr(op, "units", Units(saturated=share)), flat)
