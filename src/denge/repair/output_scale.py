"""Sets the output layer's scale and bias from targets that are far from a size of one."""

from torch import Tensor, nn

from denge.analysis.facts import Facts
from denge.repair.changes import Change
from denge.rule_support.advice import quoted


def fit_output_to_targets(
    model: nn.Module, facts: Facts, targets: Tensor, writable: set[str]
) -> tuple[Change, list[str]] | None:
    """Return the change and the lines that repeat it, or `None` where the output is no plain layer's."""
    head = facts.main_path.head if facts.main_path else None
    weights = head.weights if head else None
    if head is None or weights is None or weights.form != "plain" or len(weights.biases) != 1:
        return None
    if not writable >= {weights.parameter, *weights.biases} or not targets.is_floating_point():
        return None
    by_unit = targets.double().reshape(-1, weights.units if targets.shape[-1] == weights.units else 1)
    means = [float(f"{mean:.4g}") for mean in by_unit.mean(0).tolist()]
    std = float(f"{by_unit.var(0, correction=0).mean().sqrt().item():.3g}") or 1.0
    bias = model.get_parameter(weights.biases[0]).data
    model.get_parameter(weights.parameter).data.mul_(std)
    bias.copy_(bias.new_tensor(means))
    code = [
        f"model.get_parameter({quoted(weights.parameter)}).data.mul_({std:g})",
        f"model.get_parameter({quoted(weights.biases[0])}).data.copy_(torch.tensor({means}))",
    ]
    return Change(head.path, f"scaled by the targets' std, {std:g}, with their mean as the bias"), code
