"""One tab's Train, Fix and Stop buttons."""

from typing import Any

from shiny import Inputs, Session, reactive, render
from shiny.ui import TagChild

from denge.lab.playground.job import Job
from denge.lab.playground.recipe import Recipe
from denge.lab.playground.verdict import PLAYGROUND
from denge.lab.playground.view import show_runs
from denge.lab.texts import Texts

REDRAW_SECONDS = 0.4


def connect_training(inputs: Inputs, session: Session, texts: Texts) -> None:
    job = reactive.value[Job | None](None)

    def stop() -> None:
        with reactive.isolate():
            if current := job():
                current.stop()

    session.on_ended(stop)

    @reactive.effect
    @reactive.event(inputs.command)
    def obey() -> None:
        stop()
        request: Any = inputs.command()
        if (settings := PLAYGROUND.read(request)) is None:
            return
        if request.get("button") == "train":
            job.set(Job(Recipe(**settings), ["original"]))
        elif request.get("button") == "fix":
            job.set(_fixing(Recipe(**settings), job()))

    @render.ui
    def runs() -> TagChild:
        if (current := job()) is None:
            return None
        latest = list(current.runs.values())
        if any(run.under_way for run in latest):
            reactive.invalidate_later(REDRAW_SECONDS)
        return show_runs(current.recipe, latest, texts)


def _fixing(recipe: Recipe, earlier: Job | None) -> Job:
    """The comparison needs a whole run of the same recipe, so that is trained first if there is none."""
    if earlier and earlier.recipe == recipe and earlier.runs["original"].state in ("finished", "diverged"):
        return Job(recipe, ["fixed"], kept=[earlier.runs["original"]])
    return Job(recipe, ["original", "fixed"])
