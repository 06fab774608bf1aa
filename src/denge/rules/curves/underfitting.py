"""The rule `underfitting`."""

from collections.abc import Iterator
from statistics import fmean

from denge._skipped import Skipped
from denge.analysis.curves import jitter
from denge.analysis.run import RunSoFar, recent_level
from denge.report.finding import Finding
from denge.rule_support.rule import Rule, run_example

FEWEST_POINTS = 4
# Noisy targets hold a sound model's loss up too: at 0.6 of chance with 15% of two-class labels wrong.
LEFT = 0.75
NOISE = 2.0  # standard errors
# Many runs that end well begin on a plateau, so a run that is still going is given longer.
FEWEST_STEPS, FEWEST_STEPS_WHILE_RUNNING = 100, 1000
ADVICE = (
    "In this order:\n"
    "1. Use less weight decay and dropout, and do not stop early.\n"
    "2. Give the model more capacity: wider or more layers, with an activation between them.\n"
    "3. Try another learning rate, ten times higher and ten times lower, or let denge.tune search.\n"
    "If none helps, the inputs may say little about the targets: check that they are paired rightly."
)


def find(so_far: RunSoFar) -> Iterator[Finding | Skipped]:
    if skipped := so_far.lacks_curves(RULE.name, FEWEST_POINTS):
        yield skipped
    elif so_far.untrained is None:
        yield Skipped(RULE.name, "the loss of an untrained model is not known, so a high one cannot be told")
    elif recent_level(so_far.train) > LEFT * so_far.untrained:
        if so_far.warming_up:
            yield Skipped(RULE.name, "the learning rate is still rising")
        elif so_far.train.steps[-1] < (FEWEST_STEPS if so_far.finished else FEWEST_STEPS_WHILE_RUNNING):
            yield Skipped(RULE.name, "the loss is still high, but the run is too short to judge")
        else:
            yield from _stays_high(so_far, so_far.untrained)


def _stays_high(so_far: RunSoFar, untrained: float) -> Iterator[Finding | Skipped]:
    values = so_far.train.values
    quarter = len(values) // 4
    before, now = fmean(values[-2 * quarter : -quarter]), fmean(values[-quarter:])
    error = jitter(values[-2 * quarter :]) / quarter**0.5
    # Where the present pace would bring it in a run twice as long.
    reachable = now - 4 * max(before - now, 0.0) - NOISE * error
    val = recent_level(so_far.val)
    if reachable <= LEFT * untrained:
        yield Skipped(RULE.name, "the loss is still high, but it is falling or too noisy to judge")
    elif val > now / 2:  # heavy augmentation or dropout can raise the training loss alone
        baseline = "guessing" if so_far.logs_the_criterion else "the untrained model"
        message = (
            f"The training loss has levelled off at {now:.3g}, where {baseline} scores {untrained:.3g}, and "
            f"the validation loss is {val:.3g}. The model does not fit even the data that it trains on."
        )
        yield RULE.finding("warning", "", message, ADVICE, step=so_far.train.steps[-2 * quarter])


_SETUP = (
    "model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 2))\n"
    "optimizer = torch.optim.SGD(model.parameters(), lr=0.1, weight_decay={})"
)
RULE = Rule(
    name="underfitting",
    lesson="regularisation",
    summary="The training loss levels off near that of guessing.",
    explanation="A model that is too small, too strongly regularised or trained at the wrong rate cannot fit "
    "even its training data. The rule speaks when over three quarters of an untrained model's loss is left, "
    "and twice as long a run at the present pace would not change that. A lower plateau cannot be told from "
    "noise in the targets, and passes.",
    wrong=run_example(_SETUP.format(0.4)),
    right=run_example(_SETUP.format(0.001)),
    find_in_run=find,
    reference="fit_polynomial",
)
