"""Which steps are sampled."""

LONGEST_GAP = 250
MOST_EXTRA = 2  # samples out of turn, between two regular ones


class Schedule:
    """Every step at first, and then a quarter further each time: 30 samples in 2,000 steps."""

    def __init__(self, first: int) -> None:
        self.due = self._regular = first
        self._extra = 0

    def sampled(self, step: int) -> None:
        if step >= self._regular:
            self._regular, self._extra = step + min(step // 4 + 1, LONGEST_GAP), 0
        self.due = self._regular

    def hurry(self, step: int) -> None:
        """Something wants a second look, on the step after `step`."""
        if self._extra < MOST_EXTRA and self.due > step + 1:
            self._extra += 1
            self.due = step + 1
