"""What a watched run adds to a report."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Curve:
    """Finite values of one metric. In a long run each point after the first is the mean of several."""

    steps: tuple[int, ...] = ()  # optimiser steps finished when the point's last value was logged
    values: tuple[float, ...] = ()

    def __len__(self) -> int:
        return len(self.values)


@dataclass(frozen=True)
class Best:
    """The lowest validation loss."""

    epoch: int  # counts validation losses from 0, as EarlyStopping does
    step: int
    val_loss: float


@dataclass(frozen=True)
class Snapshot:
    """One sampled step. Each measure is by the path of the layer."""

    step: int  # counts from 1
    signal: dict[str, float]
    gradient: dict[str, float]
    update: dict[str, float]


@dataclass(frozen=True)
class History:
    steps: int
    curves: dict[str, Curve]
    best: Best | None
    snapshots: list[Snapshot]
    rank: int = 0  # in distributed training
    learning_rate: Curve = field(default_factory=Curve)  # the largest of the optimiser's
    gradient_norm: Curve = field(default_factory=Curve)  # at sampled steps, after any clipping

    @property
    def summary(self) -> str:
        length = f"{self.steps:,} step{'s' * (self.steps != 1)}"
        if self.best is None:
            return f"{length}."
        return (
            f"{length}. Best validation loss {self.best.val_loss:.4g}, at epoch {self.best.epoch} "
            f"(counting from 0), step {self.best.step:,}."
        )
