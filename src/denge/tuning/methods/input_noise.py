"""Adds normal noise to the inputs. The level is its std, as a share of the batch's."""

import torch

from denge.tuning.method import Example, Lines, Method, Training, needs_numbers


def apply(share: float, training: Training) -> None:
    training.on_batch.append(lambda inputs: (inputs + share * inputs.std() * torch.randn_like(inputs), None))


def lines(share: float, _: Example) -> Lines:
    return Lines(before_model=(f"inputs = inputs + {share:g} * inputs.std() * torch.randn_like(inputs)",))


METHOD = Method("input_noise", (0.1, 0.3, 0.5, 0.8), needs_numbers, apply, lines)
