"""Models with two independent mistakes, each given as `ignore` takes it."""

import torch
import torch.nn.functional as F
from population import OPTIMIZERS
from torch import nn

from cases.case import Case, Collection, Net, dense, head, mlp, on_digits
from cases.sequences import GPT, everywhere, on_next_token

CASES = Collection()
expect = CASES.expect


def with_sgd(case: Case) -> Case:
    case.optimizer = OPTIMIZERS["sgd"](case.model.parameters())
    return case


def stack(depth: int, activation: type[nn.Module], std: float | None = None) -> nn.Sequential:
    layers = [dense(32, 32, std) for _ in range(depth)]
    return nn.Sequential(*(part for layer in layers for part in (layer, activation())))


def fading() -> nn.Sequential:
    return stack(8, nn.Tanh, std=0.02)


def saturated() -> nn.Sequential:
    return stack(6, nn.Tanh, std=2.0)


def dead(depth: int = 2) -> nn.Sequential:
    branch = stack(depth, nn.ReLU)
    nn.init.constant_(branch[-2].bias, -12.0)
    return branch


def halves(upper: nn.Module, lower: nn.Module) -> Case:
    """Each branch reads its own half of the digit, so neither can make up for the other."""
    forward = lambda net, x: net.out(torch.cat([net.upper(x[:, :32]), net.lower(x[:, 32:])], 1))
    return with_sgd(on_digits(Net(forward, upper=upper, lower=lower, out=head())))


# In parallel branches


@expect("vanishing-signal:upper", "dead-units:lower")
def fading_beside_dead():
    return halves(fading(), dead())


@expect("saturated-units:upper", "vanishing-signal:lower")
def saturated_beside_fading():
    return halves(saturated(), fading())


@expect("exploding-signal:upper", "vanishing-signal:lower")
def exploding_beside_fading():
    return halves(stack(6, nn.ReLU, std=1.0), fading())


@expect("dead-units:upper", "dead-units:lower")
def dead_in_both_branches():
    return halves(dead(1), dead(3))


@expect("symmetric-units:upper", "saturated-units:lower")
def zeros_beside_saturated():
    return halves(stack(3, nn.Tanh, std=0.0), saturated())


# Of unrelated kinds


@expect("vanishing-signal", "double-softmax")
def fading_under_a_softmax():
    return with_sgd(on_digits(nn.Sequential(mlp(8, nn.Tanh, std=0.02), nn.Softmax(dim=1))))


@expect("saturated-units", "dropout-in-eval")
def saturated_with_dropout_that_never_stops():
    forward = lambda net, x: net.out(F.dropout(net.body(x), 0.6))
    return with_sgd(on_digits(Net(forward, body=mlp(6, nn.Tanh, std=1.5)[:-1], out=head())))


@expect("future-leak", "double-softmax")
def unmasked_gpt_under_a_softmax():
    return on_next_token(nn.Sequential(GPT(sees=everywhere), nn.Softmax(dim=-1)))
