"""The training panel: live curves, decision boundaries, and the two runs side by side."""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np
from matplotlib.colors import LinearSegmentedColormap
from shiny.ui import Tag, TagChild, output_ui, tags

from denge.lab.charts import FIRST, SECOND, axes, chart
from denge.lab.elements import Tone, facts, in_english, reading, side_by_side, size
from denge.lab.playground.datasets import BATCH_SIZE, PLANE, Data, load
from denge.lab.playground.recipe import LEARNING_RATE, MOMENTUM, Recipe
from denge.lab.playground.runs import REPORT_EVERY, STEPS, Outcome, Run
from denge.lab.playground.verdict import in_a_sentence
from denge.lab.texts import Texts
from denge.report.palette import BLUE, ORANGE, PALE_BLUE, PALE_ORANGE

# Shares of the loss of guessing that a run has to get under: to have learnt anything, and to have learnt.
AT_CHANCE, POOR = 0.95, 0.7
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
        tags.div(*map(output_ui, ("original", "repair", "fixed")), id="runs"),
        output_ui("progress", role="status"),
        id="training",
        data_interrupted=texts("figures.training.interrupted"),
    )


def show_recipe(recipe: Recipe, texts: Texts) -> Tag:
    names = ("data", "activation", "init", "norm")
    options = {name: texts(f"figures.options.{getattr(recipe, name)}") for name in names}
    return tags.p(texts("figures.training.recipe", **vars(recipe) | options), class_="task recipe")


def show_run(run: Run, recipe: Recipe, beside: Iterable[Run], texts: Texts) -> Tag:
    data = load(recipe.data)
    # One scale for both runs, cut off where a diverging loss would flatten everything else.
    highest = max((loss for each in beside for loss in each.val_losses + each.train_losses), default=0)
    top = 1.05 * np.clip(highest, np.log(data.classes), 3 * np.log(data.classes))
    return _show_run(run, data, top, texts.under("figures.training"))


def show_progress(runs: Iterable[Run], texts: Texts) -> TagChild:
    """One line that stays in view, wherever the run that is under way is drawn."""
    texts, run = texts.under("figures.training"), next((run for run in runs if run.under_way), None)
    return tags.p(f"{texts(run.kind)} · {_state(run, texts)}", class_="reading") if run else None


def show_repair(outcome: Outcome, texts: Texts) -> Tag:
    texts = texts.under("figures.training")
    changes = [texts("changes.weights", layers=outcome.layers_restarted)] * bool(outcome.layers_restarted)
    changes += [texts(f"changes.{name}", old=old, new=new) for name, old, new in outcome.settings]
    reasons = [in_a_sentence(rule, texts) for rule in outcome.found if rule not in outcome.remaining]
    return tags.div(
        tags.h4(texts("changed" if changes else "unchanged")),
        tags.ul(*map(tags.li, changes)) if changes else None,
        tags.p(texts("why"), " ", " ".join(reasons) or texts("did_better")) if changes else None,
        None if outcome.learnt_in_trials else tags.p(texts("no_help")),
        *(reading(f"{texts('remaining')} {in_a_sentence(rule, texts)}", "bad") for rule in outcome.remaining),
        in_english(tags.pre(outcome.report, tabindex="0"), texts),
        class_="repair",
    )


def _state(run: Run, texts: Texts) -> str:
    state = "not_begun" if run.state == "stopped" and not run.step else run.state
    return texts(f"states.{state}", step=run.step, steps=STEPS)


def _result(run: Run, data: Data, texts: Texts) -> Tag:
    """What the whole run showed, whatever the short trials did."""
    chance = np.log(data.classes)
    train, val = run.train_losses[-1] / chance, run.val_losses[-1] / chance
    tone: Tone
    if train > AT_CHANCE:
        name, tone = "at_chance", "bad"
    elif val > POOR:
        name, tone = "poor" if train > POOR else "overfitted", "middle"
    else:
        name, tone = "learnt", "good"
    return reading(texts(f"results.{name}", chance=chance), tone)


@lru_cache(maxsize=16)  # a run that has not moved is not drawn again, which leaves time for other tabs
def _show_run(run: Run, data: Data, top: float, texts: Texts) -> Tag:
    status = reading(_state(run, texts), "bad" if run.state in ("diverged", "failed") else "plain")
    summary = tags.div(tags.div(tags.h4(texts(run.kind)), status.add_class("state")), class_="summary")
    panel = tags.div(summary, class_=f"run {run.kind}", data_state=run.state)
    if not run.val_losses:
        return panel
    figures = side_by_side(_curves(run, top, texts))
    panel.append(_result(run, data, texts) if run.state == "finished" else None, figures)
    if run.state != "diverged":
        accuracy = texts.root("site.percent", value=100 * run.accuracy)
        summary.append(facts((texts("accuracy"), accuracy), (texts("val_loss"), size(run.val_losses[-1]))))
        figures.append(None if run.boundary is None else _boundary(run, data, texts))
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
