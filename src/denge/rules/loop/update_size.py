"""The rule `update-size`."""

from collections.abc import Iterator
from statistics import median

from denge._skipped import Skipped
from denge.analysis.run import RECENT_SAMPLES, RunSoFar
from denge.report.finding import Finding
from denge.rule_support.rule import SIGNAL_CONSEQUENCES, Rule, run_example

# One step as a share of a layer's weights. Runs that train keep most layers between 1e-4 and 1e-2.
LARGE = 0.1
SMALL = 2e-5
USUAL = 1e-3
STUCK = 0.9  # of an untrained model's loss: the size of the steps is no fault while the loss falls
FEWEST_STEPS, FEWEST_STEPS_WHILE_RUNNING = 20, 100


def find(so_far: RunSoFar) -> Iterator[Finding | Skipped]:
    samples = [sample for sample in so_far.samples if sample.updates]
    if so_far.steps < (FEWEST_STEPS if so_far.finished else FEWEST_STEPS_WHILE_RUNNING):
        yield Skipped(RULE.name, "the run is too short to judge")
        return
    if len(samples) < RECENT_SAMPLES:
        yield Skipped(RULE.name, "no optimiser was seen to hold a weight matrix of the model")
        return
    recent, latest = samples[-RECENT_SAMPLES:], samples[-1]
    if not any(any(sample.updates.values()) for sample in samples) and not so_far.warming_up:
        message = "No sampled step has changed any weight matrix."
        advice = (
            "Check that the learning rate is above zero, that backward() comes between zero_grad() and "
            "step(), and that the optimiser was built from this model's parameters."
        )
        yield RULE.finding("error", "", message, advice, step=samples[0].step)
        return
    if so_far.left is None or so_far.left < STUCK:
        return
    typical = min(median(sample.updates.values()) for sample in recent)
    # Over the whole run, because a schedule ends on tiny steps by design.
    largest = max(max(sample.updates.values()) for sample in samples)
    if typical > LARGE:
        paths = [path for path, size in latest.updates.items() if size > LARGE]
        message = (
            f"One step moves a typical layer by {typical:.2g} of its weights, where about {USUAL:g} is "
            "usual, and the loss is not falling. Each step undoes the last."
        )
        advice = f"Divide the learning rate, {latest.learning_rate:.2g}, by 10 to 100."
        yield RULE.finding("warning", paths[0], message, advice, paths, recent[0].step)
    elif largest < SMALL and not so_far.warming_up:
        message = (
            f"No sampled step has moved any layer by more than {largest:.1g} of its weights, where about "
            f"{USUAL:g} is usual, and the loss is not falling."
        )
        rate = max(sample.learning_rate for sample in samples)
        advice = f"Raise the learning rate from {rate:.2g} towards {rate * USUAL / largest:.1g}."
        yield RULE.finding("warning", "", message, advice, step=samples[0].step)


_SETUP = (
    "model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 2))\n"
    "optimizer = torch.optim.SGD(model.parameters(), lr={})"
)
RULE = Rule(
    name="update-size",
    lesson="initialisation",
    summary="The steps are far too large or too small for the weights, and the loss is not falling.",
    explanation="What counts is not the learning rate but how far one step moves a layer, as a share of its "
    "weights: about a thousandth in most runs that train. The rule reads it from the weights themselves, so "
    "it holds for any optimiser, schedule or clipping. A warm-up and the end of a schedule pass.",
    wrong=run_example(_SETUP.format(1e-6)),
    right=run_example(_SETUP.format(0.1)),
    find_in_run=find,
    explains=(*SIGNAL_CONSEQUENCES, "underfitting"),
)
