"""Random weights, laid out with one unit along the first axis."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Draw:
    std: float
    orthogonal: bool = False
    blocks: int = 1  # each of a recurrent layer's gates gets a matrix of its own
    centre_only: bool = False  # a kernel that mixes channels but not positions keeps every direction's length
    paired_units: bool = False
    paired_inputs: int = 0  # the number of units or channels before, where those come in ± pairs


def draw(shape: torch.Size, how: Draw, generator: torch.Generator, device: torch.device) -> Tensor:
    if not how.orthogonal:
        return torch.randn(shape, generator=generator, device="cpu").mul_(how.std)
    if how.centre_only:
        kernel = torch.zeros(shape, device="cpu")
        centre = kernel
        for size in shape[2:]:
            centre = centre.select(2, size // 2)
        centre.copy_(_matrix(shape[0], shape[1], how, generator, device))
    else:
        kernel = _matrix(shape[0], math.prod(shape[1:]), how, generator, device).reshape(shape)
    return kernel.mul_(how.std * math.sqrt(kernel.numel()) / torch.linalg.vector_norm(kernel))


def _matrix(rows: int, columns: int, how: Draw, generator: torch.Generator, device: torch.device) -> Tensor:
    """An orthogonal matrix, paired as `how` asks. An odd unit left over starts unused by the next layer."""
    inputs = how.paired_inputs
    free_rows = (rows + 1) // 2 if how.paired_units else rows
    free_columns = columns // inputs * (inputs // 2) if inputs else columns
    size = free_rows // how.blocks, free_columns
    blocks = [_orthogonal(*size, generator, device) for _ in range(how.blocks)]
    matrix = (torch.cat(blocks) if how.blocks > 1 else blocks[0]).contiguous()
    if inputs:
        halves = matrix.view(free_rows, inputs // 2, -1)
        matrix = torch.stack([halves, -halves], 2).view(free_rows, -1)
        matrix = torch.nn.functional.pad(matrix, (0, columns - matrix.shape[1]))
    if how.paired_units:
        matrix = torch.stack([matrix, -matrix], 1).view(-1, columns)[:rows]
    return matrix


def _orthogonal(rows: int, columns: int, generator: torch.Generator, device: torch.device) -> Tensor:
    """Uniform over the orthogonal matrices, as a product of random reflections.

    QR of a normal matrix would find reflections with just this distribution, at twice the cost.
    """
    vectors = torch.randn(min(rows, columns), max(rows, columns), generator=generator, device="cpu").triu_()
    heads = vectors.diagonal().clone()
    lengths = torch.linalg.vector_norm(vectors, dim=1).clamp_(min=1e-30).copysign_(heads)
    vectors /= (heads + lengths)[:, None]
    place = device if device.type == "cuda" else torch.device("cpu")
    tall: Tensor = torch.linalg.householder_product(
        vectors.T.to(place), (1 + heads / lengths).to(place)
    ).cpu()
    tall *= -lengths.sign()
    return tall if rows > columns else tall.T
