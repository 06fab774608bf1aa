"""The settings that are tried on a table."""

from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Candidate:
    learning_rate: float
    weight_decay: float
    dropout: float
    bins: bool  # whether numbers are also given as quantile bins, which suits thresholds and skew


def spread_candidates(count: int, seed: int) -> list[Candidate]:
    """A Sobol sequence covers the ranges more evenly than random draws do."""
    points = torch.quasirandom.SobolEngine(4, scramble=True, seed=seed).draw(count).tolist()
    return [
        Candidate(
            learning_rate=_on_log_scale(rate, 0.002, 0.03),
            weight_decay=_on_log_scale(decay, 0.01, 3.0),
            dropout=round(max(0.0, 0.55 * dropout - 0.15), 2),  # about a quarter have none
            bins=bins >= 0.5,
        )
        for rate, decay, dropout, bins in points
    ]


def _on_log_scale(share: float, low: float, high: float) -> float:
    return float(f"{low * (high / low) ** share:.2g}")
