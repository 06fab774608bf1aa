"""A warm-up and a decay of the learning rate. The level is the number of epochs that they span."""

from torch.optim import Optimizer
from torch.optim.lr_scheduler import OneCycleLR

from denge.tuning.method import Example, Lines, Method, Training


def apply(epochs: float, training: Training) -> None:
    def one_cycle(optimizer: Optimizer, steps: int) -> OneCycleLR:
        return OneCycleLR(optimizer, [g["lr"] for g in optimizer.param_groups], steps, cycle_momentum=False)

    # The loss stalls at the peak and falls with the rate, so patience would end the run too soon.
    training.schedule, training.epochs, training.stops_early = one_cycle, int(epochs), False


def lines(epochs: float, _: Example) -> Lines:
    peaks = 'peaks = [group["lr"] for group in optimizer.param_groups]'
    arguments = f"optimizer, peaks, {int(epochs)} * len(train), cycle_momentum=False"
    return Lines((peaks, f"scheduler = torch.optim.lr_scheduler.OneCycleLR({arguments})"))


METHOD = Method(
    "schedule", (), lambda example: "you gave one" if example.has_schedule else None, apply, lines
)
