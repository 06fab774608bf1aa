"""The rule `update-size`."""

from collections.abc import Iterator
from statistics import median

from denge.analysis.run import RECENT_SAMPLES, STUCK, RunSoFar, Sample
from denge.analysis.trained import presumed_trained
from denge.rule_support import needs
from denge.rule_support.consequences import BROKEN_SIGNAL
from denge.rule_support.examples import run_example
from denge.rule_support.rule import Claim, Rule

# One step as a share of a layer's weights. Runs that train keep most layers between 1e-4 and 1e-2.
LARGE = 0.1
SMALL = 2e-5
USUAL = 1e-3
FEWEST_STEPS, FEWEST_STEPS_WHILE_RUNNING = 20, 100
EARLY = 16  # steps
# A trained layer is lost within a few steps of this size. Fine-tuning moves it by under 0.02 a step.
WRECKING = 0.15
# Steps above this may damage a network that still learns. The damage is a further share of a layer's units
# that is dead or saturated.
DAMAGING, DAMAGE = 0.2, 0.5


def find(run: RunSoFar) -> Iterator[Claim]:
    samples = [sample for sample in run.samples if sample.updates]
    if claim := _wrecks_trained_layers(run, samples) or _while_stuck(run, samples) or _damages(samples):
        yield claim


def _wrecks_trained_layers(run: RunSoFar, samples: list[Sample]) -> Claim | None:
    trained = presumed_trained(run.first_batch) if run.first_batch else set()
    early = [
        (s, [size for path, size in s.updates.items() if path in trained]) for s in samples if s.step <= EARLY
    ]
    sizes = [(median(sizes), sample) for sample, sizes in early if sizes]
    large = [(size, sample) for size, sample in sizes if size > WRECKING]
    if len(large) < 2:
        return None
    size, sample = large[0]
    paths = [path for path in sample.updates if path in trained]
    message = (
        f"These layers came trained, and step {sample.step} moved a typical one by {size:.2g} of its "
        "weights. A few such steps erase what they had learnt, even though the loss may fall again "
        "afterwards."
    )
    advice = (
        f"Fine-tune at about {sample.learning_rate * 10 * USUAL / size:.1g} or less, not "
        f"{sample.learning_rate:.2g}, and warm the rate up. A new head can have a higher rate of its own."
    )
    evidence = {"update": size, "learning_rate": sample.learning_rate}
    return RULE.claim("warning", paths[0], message, advice, evidence, paths, sample.step)


def _damages(samples: list[Sample]) -> Claim | None:
    seen = [sample for sample in samples if sample.inactive]
    largest = max(samples, key=lambda sample: sample.typical_update)
    if len(seen) <= RECENT_SAMPLES or largest.typical_update < DAMAGING:
        return None
    first, recent = seen[0].inactive, seen[-2:]
    now = {path: min(sample.inactive.get(path, 0.0) for sample in recent) for path in first}
    damaged = [path for path in first if now[path] - first[path] > DAMAGE]
    if not damaged:
        return None
    path = damaged[0]
    message = (
        f"Step {largest.step:,} moved a typical layer by {largest.typical_update:.2g} of its weights, where "
        f"about {USUAL:g} is usual. Since the start, the share of this layer's units that is dead or "
        f"saturated has gone from {first[path]:.0%} to {now[path]:.0%}, so little of the network is left to "
        "learn with."
    )
    advice = f"Divide the learning rate, {largest.learning_rate:.2g}, by 10 or more, and warm it up."
    evidence = {
        "update": largest.typical_update,
        "learning_rate": largest.learning_rate,
        "inactive_share": now[path],
    }
    return RULE.claim("warning", path, message, advice, evidence, damaged, largest.step)


def _while_stuck(run: RunSoFar, samples: list[Sample]) -> Claim | None:
    if len(samples) < RECENT_SAMPLES or run.left is None or run.left < STUCK:
        return None
    recent, latest = samples[-RECENT_SAMPLES:], samples[-1]
    typical = min(sample.typical_update for sample in recent)
    # Over the whole run, because a schedule ends on tiny steps by design.
    largest = max(max(sample.updates.values()) for sample in samples)
    if typical > LARGE:
        paths = [path for path, size in latest.updates.items() if size > LARGE]
        message = (
            f"One step moves a typical layer by {typical:.2g} of its weights, where about {USUAL:g} is "
            "usual, and the loss is not falling. Each step undoes the last."
        )
        advice = f"Divide the learning rate, {latest.learning_rate:.2g}, by 10 to 100."
        evidence = {"update": typical, "learning_rate": latest.learning_rate}
        return RULE.claim("warning", paths[0], message, advice, evidence, paths, recent[0].step)
    if largest < SMALL and not run.warming_up:
        message = (
            f"No sampled step has moved any layer by more than {largest:.1g} of its weights, where about "
            f"{USUAL:g} is usual, and the loss is not falling."
        )
        rate = max(sample.learning_rate for sample in samples)
        factor = f"about {USUAL / largest:,.0f} times" if largest else "many times"
        advice = f"Make the learning rate{f', {rate:.2g},' if rate else ''} {factor} as large."
        evidence = {"update": largest, "learning_rate": rate}
        return RULE.claim("warning", "", message, advice, evidence, step=samples[0].step)
    return None


_SETUP = (
    "model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 2))\n"
    "optimizer = torch.optim.SGD(model.parameters(), lr={})"
)
RULE = Rule(
    name="update-size",
    lesson="initialisation",
    summary="The steps are far too large or too small for the weights.",
    explanation="What counts is not the learning rate but how far one step moves a layer, as a share of its "
    "weights: about a thousandth in most runs that train. The rule reads it from the weights themselves, so "
    "it holds for any optimiser, schedule or clipping. It speaks while the loss is not falling, when the "
    "first steps erase trained layers, and when large steps have left most of a layer dead or saturated. A "
    "warm-up and the end of a schedule pass.",
    wrong=run_example(_SETUP.format(1e-6)),
    right=run_example(_SETUP.format(0.1)),
    find_in_run=find,
    needs_in_run=(needs.steps(FEWEST_STEPS, FEWEST_STEPS_WHILE_RUNNING), needs.optimizer_steps),
    causes=("overfitting", "underfitting"),
    leads_to=BROKEN_SIGNAL,
)
