"""The progress bar of every long task."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TimeElapsedColumn


@dataclass(frozen=True)
class ProgressBar:
    _progress: Progress
    _task: TaskID

    def advance(self) -> None:
        self._progress.advance(self._task)

    def show(self, description: str | None = None, completed: int | None = None) -> None:
        self._progress.update(self._task, description=description, completed=completed)

    def finish(self, description: str) -> None:
        """Fill the bar where the work ended short of its total."""
        self._progress.update(self._task, description=description, total=self._progress.tasks[0].completed)


@contextmanager
def progress_bar(description: str, total: int, *, shown: bool) -> Iterator[ProgressBar]:
    """Draw a bar on standard error while the block lasts."""
    columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), "{task.description}"
    with Progress(*columns, console=Console(stderr=True), disable=not shown) as progress:
        yield ProgressBar(progress, progress.add_task(description, total=total))
