"""The training panel: live curves, decision boundaries, and the two runs side by side."""

from functools import lru_cache

import numpy as np
from matplotlib.colors import LinearSegmentedColormap
from shiny.ui import Tag, TagChild, output_ui, tags

from denge.lab.charts import FIRST, SECOND, axes, chart
from denge.lab.elements import facts, in_english, number, reading, side_by_side
from denge.lab.playground.datasets import BATCH_SIZE, PLANE, Data, load
from denge.lab.playground.recipe import LEARNING_RATE, MOMENTUM, Recipe
from denge.lab.playground.runs import REPORT_EVERY, STEPS, Run
from denge.lab.playground.verdict import in_a_sentence
from denge.lab.texts import Texts
from denge.report.palette import BLUE, ORANGE, PALE_BLUE, PALE_ORANGE

SHADES = LinearSegmentedColormap.from_list("classes", [PALE_BLUE, "white", PALE_ORANGE])


def training_panel(texts: Texts) -> Tag:
    buttons = [
        tags.button(texts(f"figures.buttons.{b}"), type="button", value=b) for b in ("train", "fix", "stop")
    ]
    task = texts("figures.training.task", steps=STEPS, batch=BATCH_SIZE, lr=LEARNING_RATE, momentum=MOMENTUM)
    return tags.section(
        tags.h3(texts("figures.training.title")),
        tags.p(task, class_="task"),
        tags.div(*buttons, class_="buttons"),
        output_ui("runs"),
        id="training",
    )


def show_runs(recipe: Recipe, runs: list[Run], texts: Texts) -> TagChild:
    options = {
        name: texts(f"figures.options.{getattr(recipe, name)}")
        for name in ("data", "activation", "init", "norm")
    }
    texts, data = texts.under("figures.training"), load(recipe.data)
    # One scale for both runs, cut off where a diverging loss would flatten everything else.
    highest = max((loss for run in runs for loss in run.val_losses + run.train_losses), default=0)
    top = 1.05 * np.clip(highest, np.log(data.classes), 3 * np.log(data.classes))
    return [
        tags.p(texts("recipe", **vars(recipe) | options), class_="task recipe"),
        *(_show_run(run, data, top, texts) for run in runs),
    ]


@lru_cache(maxsize=16)  # a run that has not moved is not drawn again, which leaves time for other tabs
def _show_run(run: Run, data: Data, top: float, texts: Texts) -> Tag:
    state = texts(f"states.{run.state}", step=run.step, steps=STEPS)
    status = reading(state, "bad" if run.state in ("diverged", "failed") else "plain")
    summary = tags.div(tags.div(tags.h4(texts(run.kind)), status), class_="summary")
    panel = tags.div(summary, class_=f"run {run.kind}", data_state=run.state)
    if not run.val_losses:
        return panel

    figures = side_by_side(_curves(run, top, texts))
    panel.append(figures)
    if run.state != "diverged":
        accuracy = texts.root("site.percent", value=100 * run.accuracy)
        summary.append(facts((texts("accuracy"), accuracy), (texts("val_loss"), number(run.val_losses[-1]))))
        figures.append(None if run.boundary is None else _boundary(run, data, texts))
    if outcome := run.outcome:
        panel.append(tags.p(texts(outcome.headline), " ", texts("rate", lr=run.learning_rate)))
        for rule in dict.fromkeys(outcome.remaining_rules):
            panel.append(reading(f"{texts('remaining')} {in_a_sentence(rule, texts)}", "bad"))
        panel.append(in_english(tags.pre(outcome.report, tabindex="0"), texts, folded=True))
    return panel


def _curves(run: Run, top: float, texts: Texts) -> Tag:
    words = texts.root.under("figures.errors")
    ax = axes(texts("step"), texts("loss"), whole_x=True)
    steps = REPORT_EVERY * np.arange(len(run.val_losses))
    for losses, label, style in (
        (run.train_losses, "training", FIRST),
        (run.val_losses, "validation", SECOND),
    ):
        ax.plot(
            steps,
            np.minimum(losses, top),
            marker="o",
            markevery=[-1],
            clip_on=False,
            label=words(label),
            **style,
        )
    ax.set(xlim=(0, STEPS + REPORT_EVERY), ylim=(0, top))
    return chart(ax, texts("curves"))


def _boundary(run: Run, data: Data, texts: Texts) -> Tag:
    ax = axes("x₁", "x₂")
    probability = np.nan_to_num(run.boundary, nan=0.5)
    ax.contourf(PLANE, PLANE, probability, np.linspace(0, 1, 8), cmap=SHADES)
    if probability.min() < 0.5 < probability.max():
        ax.contour(PLANE, PLANE, probability, [0.5], colors="black", linewidths=1)
    X, y = data.validation
    for label, (marker, colour) in enumerate((("o", BLUE), ("x", ORANGE))):
        ax.plot(*X[y == label].T.numpy(), marker, color=colour, markersize=3.5, scalex=False, scaley=False)
    ax.set(xlim=PLANE[[0, -1]], ylim=PLANE[[0, -1]])
    return chart(ax, texts("boundary"))
