"""Does `watch` name what goes wrong in real runs? Run: python benchmarks/watch_accuracy.py [--first SEED]

Each seed draws a task, a network and a recipe, and trains. The label comes from the outcome alone: accuracy
or R² on the whole training set and on a test set that `watch` never sees. Seeds below 2000 were used to set
the thresholds.
"""

import argparse
import logging
import math
import random
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from functools import cache

import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits, make_friedman1, make_moons
from torch import nn

import denge

LABELS = ("healthy", "overfitting", "underfitting", "diverging", "training-in-eval-mode")
AIMS = ("healthy", "healthy", *LABELS)


@dataclass(frozen=True)
class Recipe:
    task: str
    network: str
    adam: bool
    rate: float
    width: int
    norm: bool
    dropout: float
    batch: int
    steps: int
    epochs: int
    validation: int  # samples
    schedule: str
    log_each_step: bool
    own_loss: bool  # written by hand, so its chance level is unknown
    decay: float = 0.0
    samples: int = 1000
    noise: float = 0.0
    zeroes_gradients: bool = True
    calls_train: bool = True
    jump: float = 1.0  # of the learning rate, half-way


def draw_recipe(seed):
    draw = random.Random(seed)
    choose = draw.choice
    task, network = choose(
        [("digits", "mlp"), ("digits", "cnn"), ("digits", "attention"), ("friedman", "mlp"), ("moons", "mlp")]
    )
    adam = draw.random() < 0.5
    recipe = Recipe(
        task,
        network,
        adam,
        rate=(3e-3 if adam else 0.02) * 2 ** draw.uniform(-1, 1),
        width=choose([32, 64]),
        norm=draw.random() < 0.4,
        dropout=choose([0.0, 0.1, 0.2]),
        batch=choose([8, 32, 64]),
        steps=choose([240, 400, 1200 if network == "mlp" else 400]),
        epochs=choose([10, 20, 40]),
        validation=choose([60, 150, 300]),
        schedule=choose(["constant", "constant", "warm-up and cosine", "restarts"]),
        log_each_step=draw.random() < 0.6,
        own_loss=draw.random() < 0.25,
    )
    memorising = {"samples": choose([100, 200]), "noise": choose([0.2, 0.35]), "dropout": 0.0, "width": 96}
    changes = {
        "healthy": [{}, {"decay": 1e-4}, {"noise": 0.05}],
        "overfitting": [memorising | {"batch": 32, "adam": True, "rate": 0.004, "schedule": "constant"}],
        "underfitting": [{"rate": recipe.rate / 3000}, {"decay": 1.0}, {"width": 1}, {"dropout": 0.98}],
        "diverging": [
            {"adam": False, "rate": choose([3.0, 30.0]), "norm": False},
            {"rate": recipe.rate * 1000, "norm": False},
            {"jump": 1000.0, "schedule": "constant"},
            {"adam": False, "rate": 0.05, "zeroes_gradients": False},
        ],
        "training-in-eval-mode": [
            {"calls_train": False, "dropout": 0.2},
            {"calls_train": False, "norm": True},
        ],
    }
    return replace(recipe, **choose(changes[AIMS[seed % len(AIMS)]]))


@cache
def table(task):
    if task == "digits":
        inputs, targets = load_digits(return_X_y=True)
        return torch.tensor(inputs).float() / 8 - 0.6, torch.tensor(targets)
    if task == "moons":
        inputs, targets = make_moons(3000, noise=0.15, random_state=0)
        return torch.tensor(inputs).float(), torch.tensor(targets)
    inputs, targets = (torch.tensor(a).float() for a in make_friedman1(3000, noise=0.5, random_state=0))
    return (inputs - 0.5) * 3.5, ((targets - targets.mean()) / targets.std())[:, None]


def splits(recipe):
    inputs, targets = table(recipe.task)
    if targets.is_floating_point():
        targets = targets + 2.5 * recipe.noise * torch.randn_like(targets)
    else:
        others = torch.randint_like(targets, int(targets.max()) + 1)
        targets = torch.where(torch.rand(len(targets)) < recipe.noise, others, targets)
    order = torch.randperm(len(targets))
    parts = order[: recipe.samples], order[1000 : 1000 + recipe.validation], order[1300:]
    return [(inputs[rows], targets[rows]) for rows in parts]


class Attention(nn.Module):
    """Reads a digit as eight rows."""

    def __init__(self, width, dropout):
        super().__init__()
        self.embed, self.place = nn.Linear(8, width), nn.Parameter(0.5 * torch.randn(8, width))
        self.block = nn.TransformerEncoderLayer(width, 1, width, dropout, batch_first=True)

    def forward(self, x):
        return self.block(self.embed(x.view(-1, 8, 8)) + self.place).mean(1)


def build(recipe):
    features, outputs = {"digits": (64, 10), "moons": (2, 2), "friedman": (10, 1)}[recipe.task]
    width = recipe.width

    def after(norm, size):
        return [*([norm(size)] if recipe.norm else []), nn.ReLU(), nn.Dropout(recipe.dropout)]

    if recipe.network == "attention":
        body = [Attention(width, recipe.dropout)]
    elif recipe.network == "cnn":
        channels = max(width // 4, 1)
        body = [nn.Unflatten(1, (1, 8, 8)), nn.Conv2d(1, channels, 3, 2, 1), *after(nn.BatchNorm2d, channels)]
        body += [nn.Flatten(), nn.Linear(16 * channels, width), *after(nn.BatchNorm1d, width)]
    else:
        body = [nn.Linear(features, width), *after(nn.BatchNorm1d, width)]
        body += [nn.Linear(width, width), *after(nn.BatchNorm1d, width)]
    return nn.Sequential(*body, nn.Linear(width, outputs))


def loss_of(recipe, output, targets):
    if targets.is_floating_point():
        return (output - targets).square().mean() if recipe.own_loss else F.mse_loss(output, targets)
    if recipe.own_loss:
        return -output.log_softmax(1).gather(1, targets[:, None]).mean()
    return F.cross_entropy(output, targets)


@torch.no_grad()
def score(recipe, model, inputs, targets):
    """The loss, and the skill: 0 for guessing and 1 for no error."""
    output = model(inputs)
    loss = loss_of(recipe, output, targets).item()
    if targets.is_floating_point():
        return loss, 1 - loss / targets.var().item()
    chance = 1 / output.shape[1]
    return loss, ((output.argmax(1) == targets).float().mean().item() - chance) / (1 - chance)


def rate_factor(recipe, step):
    share = step / recipe.steps
    if recipe.schedule == "warm-up and cosine":
        return min((step + 1) / (0.15 * recipe.steps), (1 + math.cos(math.pi * share)) / 2)
    if recipe.schedule == "restarts":
        return (1 + math.cos(math.pi * (3 * share % 1))) / 2
    return recipe.jump if share > 0.5 else 1.0


def train(recipe, seed):
    torch.manual_seed(seed)
    training, validation, test = splits(recipe)
    model = build(recipe)
    if recipe.adam:
        optimizer = torch.optim.Adam(model.parameters(), recipe.rate, weight_decay=recipe.decay)
    else:
        optimizer = torch.optim.SGD(model.parameters(), recipe.rate, 0.9, weight_decay=recipe.decay)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: rate_factor(recipe, step))
    batch_losses, test_scores, steps_in_eval = [], [], 0
    length = recipe.steps // recipe.epochs
    with denge.watch(model, optimizer, keep_best=False) as run:
        for _ in range(recipe.epochs):
            if recipe.calls_train:
                model.train()
            for rows in torch.randint(recipe.samples, (length, recipe.batch)):
                if recipe.zeroes_gradients:
                    optimizer.zero_grad()
                loss = loss_of(recipe, model(training[0][rows]), training[1][rows])
                loss.backward()
                optimizer.step()
                schedule.step()
                batch_losses.append(loss.item())
                steps_in_eval += not model.training
                if recipe.log_each_step:
                    run.log(train_loss=loss)
            if not recipe.log_each_step:
                run.log(train_loss=sum(batch_losses[-length:]) / length)
            model.eval()
            run.log(val_loss=score(recipe, model, *validation)[0])
            test_scores.append(score(recipe, model, *test))
    label = outcome(batch_losses, score(recipe, model, *training)[1], test_scores, steps_in_eval)
    return label, run.report()


def outcome(batch_losses, training_skill, test_scores, steps_in_eval):
    """`None` between the clear cases. Every task here can be learnt to a skill of about 0.9."""
    losses, skills = zip(*test_scores, strict=True)
    blew_up = not all(loss < 20 * batch_losses[0] for loss in batch_losses)
    if steps_in_eval:
        return "training-in-eval-mode"
    if not training_skill > 0.2:
        lost_it = max(skills) > 0.6
        calm = max(batch_losses) < 3 * batch_losses[0]
        return "diverging" if blew_up or lost_it else "underfitting" if calm else None
    if blew_up:
        return None
    if training_skill > 0.8 and losses[-1] > 1.2 * min(losses) and skills[-1] < max(skills) - 0.02:
        return "overfitting" if training_skill > skills[-1] + 0.15 else None
    learnt = skills[-1] > 0.75 and losses[-1] < batch_losses[0] / 2
    return "healthy" if learnt and losses[-1] < 1.15 * min(losses) else None


class Announcements(logging.Handler):
    def __init__(self):
        super().__init__(logging.WARNING)
        self.rules = []

    def emit(self, record):
        self.rules.append(record.finding.rule)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=2000, help="the first seed")
    parser.add_argument("--runs", type=int, default=168)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    announced = Announcements()
    logging.getLogger("denge").addHandler(announced)
    counts = defaultdict(Counter)
    for seed in range(arguments.first, arguments.first + arguments.runs):
        announced.rules.clear()
        label, report = train(recipe := draw_recipe(seed), seed)
        faults = [finding for finding in report.findings if finding.severity != "note"]
        named = [rule for finding in faults for rule in (finding.rule, *finding.consequences)]
        # A warning that is later withdrawn is a false alarm too.
        right = not (named or announced.rules) if label == "healthy" else label in named
        leads = right and (label == "healthy" or faults[0].rule == label)
        counts[label].update(runs=1, right=right, leads=leads)
        if label and not right:
            print(
                f"seed {seed}: {label}, but named {named}, announced {announced.rules}: {recipe}", flush=True
            )
    print("| Outcome | Runs | Named rightly | As the first finding |\n|---|---|---|---|")
    for label in LABELS:
        print(f"| {label} | {counts[label]['runs']} | {counts[label]['right']} | {counts[label]['leads']} |")
    healthy, faulty = counts["healthy"], sum((counts[label] for label in LABELS[1:]), Counter())
    print(f"{counts[None]['runs']} runs had no clear outcome.")
    print(f"Runs named rightly: {(healthy + faulty)['right'] / (healthy + faulty)['runs']:.1%}")
    print(f"Faults named rightly: {faulty['right'] / faulty['runs']:.1%}")
    print(f"False alarms: {1 - healthy['right'] / healthy['runs']:.1%}")


if __name__ == "__main__":
    main()
