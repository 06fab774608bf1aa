"""The kinds of mistake in `faults`, in other spellings, architectures and loops."""

import math

import torch
import torch.nn.functional as F
from population import digits
from torch import nn

from scripts.parts import (
    CharacterModel,
    Runs,
    adam,
    batches,
    fit,
    images,
    mlp,
    next_character_loss,
    pixels,
    pretrain,
    r_squared,
    sgd,
    surface,
    text,
    train_on,
    validate,
)

RUNS = Runs()
expect = RUNS.expect


def convolutional():
    stages = nn.Conv2d(1, 8, 3, bias=False), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 16, 3), nn.ReLU()
    return nn.Sequential(*stages, nn.Flatten(), nn.Dropout(0.2), nn.Linear(256, 10))


class Rows(nn.Module):
    """Reads a digit row by row, and returns its loss in a dict."""

    def __init__(self):
        super().__init__()
        self.gru, self.head = nn.GRU(8, 32, batch_first=True), nn.Linear(32, 10)

    def forward(self, x, y):
        scores = self.head(self.gru(x.view(-1, 8, 8))[0][:, -1])
        return {"scores": scores, "loss": F.cross_entropy(scores, y)}


def custom(model, step, data, epochs=8, **options):
    x, y, x_val, y_val = data
    for _ in range(epochs):
        for inputs, targets in batches(x, y):
            step(inputs, targets)
        validate(model, x_val, y_val, *options.values())


@expect("stale-gradients")
def gradients_cleared_once_an_epoch(fixed):
    x, y, x_val, y_val = digits()
    model = Rows()
    optimizer = torch.optim.RMSprop(model.parameters(), 3e-3)
    for _ in range(8):
        model.zero_grad()
        for batch in batches(x, y):
            model(*batch)["loss"].backward()
            optimizer.step()
            if fixed:
                model.zero_grad(set_to_none=False)
        with torch.inference_mode():
            print(model(x_val, y_val)["loss"].item())


@expect("stale-gradients")
def update_by_hand_that_never_clears(fixed):
    def step(inputs, targets):
        F.smooth_l1_loss(model(inputs), targets).backward()
        for parameter in model.parameters():
            parameter.data.add_(parameter.grad, alpha=-0.05)
            parameter.grad = None if fixed else parameter.grad

    model = mlp(10, 1)
    custom(model, step, surface(), loss=F.smooth_l1_loss, metric=r_squared)


@expect("no-update")
def gradients_cleared_just_before_the_step(fixed):
    def step(inputs, targets):
        F.cross_entropy(model(inputs), targets).backward()
        for call in (optimizer.step, optimizer.zero_grad)[:: 1 if fixed else -1]:
            call()

    model = convolutional()
    optimizer = torch.optim.AdamW(model.parameters())
    custom(model, step, images())


@expect("no-update", "no-gradient")
def optimiser_of_an_earlier_model(fixed):
    optimizer = adam(mlp())
    model = mlp()
    fit(model, adam(model) if fixed else optimizer, digits())


@expect("gradient-clipped")
def each_value_clamped_to_next_to_nothing(fixed):
    def step(inputs, targets):
        optimizer.zero_grad()
        F.cross_entropy(model(inputs), targets).backward()
        for parameter in model.parameters():
            parameter.grad.clamp_(-limit, limit)
        optimizer.step()

    model, limit = convolutional(), 1.0 if fixed else 1e-6
    optimizer = sgd(model)
    custom(model, step, images())


@expect("schedule-ended")
def rate_decayed_by_hand_after_every_batch(fixed):
    def step(*batch):
        train_on([batch], model, optimizer)
        optimizer.param_groups[0]["lr"] *= 0.999 if fixed else 0.8

    model = convolutional()
    optimizer = sgd(model, 0.01)
    custom(model, step, images())


@expect("update-size", "diverging")
def adam_at_a_rate_for_sgd(fixed):
    model = mlp()
    fit(model, adam(model, 1e-3 if fixed else 0.3), digits())


@expect("update-size")
def rate_a_thousand_times_too_low(fixed):
    model = convolutional()
    fit(model, adam(model, 1e-3 if fixed else 1e-6), images(), epochs=8)


@expect("update-size")
def fine_tuning_under_sgd_at_too_high_a_rate(fixed):
    x, y, x_val, y_val = digits()
    model = pretrain(mlp(), x[:1000], y[:1000])
    model[-1] = nn.Linear(64, 10)
    fit(model, sgd(model, 0.01 if fixed else 1.0), (x[1000:], y[1000:], x_val, y_val), size=25)


@expect("unshuffled-data")
def two_files_one_after_the_other(fixed):
    x, y, x_val, y_val = digits()
    odd, odd_val = (y % 2).float()[:, None], (y_val % 2).float()[:, None]
    order = torch.arange(len(x)) if fixed else odd[:, 0].argsort()
    model, loss = mlp(outputs=1), nn.BCEWithLogitsLoss()
    optimizer = adam(model, 3e-3)
    for _ in range(8):
        train_on([(x[rows], odd[rows]) for rows in order.split(40)], model, optimizer, loss)
        validate(model, x_val, odd_val, loss, lambda *_: "")


@expect("validation-shift")
def validation_images_left_as_bytes(fixed):
    x, y, x_val, y_val = pixels()
    model = convolutional()
    data = x.view(-1, 1, 8, 8) / 255, y, x_val.view(-1, 1, 8, 8) / (255 if fixed else 1), y_val
    fit(model, adam(model, 3e-3), data, epochs=8)


@expect("validation-in-training-mode")
def batch_norm_validated_in_training_mode(fixed):
    x, y, x_val, y_val = images()
    model = convolutional()
    optimizer = adam(model)
    for _ in range(6):
        train_on(batches(x, y), model.train(), optimizer)
        model.train(not fixed)
        with torch.no_grad():
            print(sum((model(a).argmax(1) == b).sum().item() for a, b in batches(x_val, y_val)))


@expect("loss-broadcast")
def hand_written_error_of_a_column_and_a_row(fixed):
    def error(outputs, targets):
        return (outputs - (targets if fixed else targets.squeeze())).abs().mean()

    model = mlp(10, 1)
    fit(model, adam(model), surface(), error, r_squared, epochs=6)


@expect("target-range")
def labels_of_minus_one_and_one(fixed):
    x, y, x_val, y_val = digits()
    y, y_val = (torch.where(each > 4, 1.0, 0.0 if fixed else -1.0)[:, None] for each in (y, y_val))
    model = mlp(outputs=1)
    fit(model, adam(model), (x, y, x_val, y_val), nn.BCEWithLogitsLoss(), r_squared, epochs=6)


@expect("target-scale")
def large_targets_under_sgd(fixed):
    x, y, x_val, y_val = surface()
    unit = 1 if fixed else 800
    model = mlp(10, 1)
    fit(model, sgd(model, 0.005), (x, unit * (y + 1), x_val, unit * (y_val + 1)), nn.MSELoss(), r_squared, 6)


@expect("double-softmax")
def hand_written_sigmoid_before_a_loss_on_logits(fixed):
    def loss(scores, targets):
        scores = scores if fixed else (1 + torch.tanh(scores / 2)) / 2
        return F.binary_cross_entropy_with_logits(scores, F.one_hot(targets, 10).float())

    model = mlp()
    fit(model, adam(model, 3e-3), digits(), loss, epochs=6)


@expect("decay-too-strong")
def penalty_that_outweighs_the_data(fixed):
    def step(inputs, targets):
        penalty = sum(parameter.abs().sum() for parameter in model.parameters())
        optimizer.zero_grad()
        (F.cross_entropy(model(inputs), targets) + (1e-5 if fixed else 0.05) * penalty).backward()
        optimizer.step()

    model = mlp()
    optimizer = adam(model)
    custom(model, step, digits())


@expect("non-finite")
def log_of_a_probability_that_reaches_zero(fixed):
    def loss(scores, targets):
        if fixed:
            return F.cross_entropy(scores, targets)
        return -(F.one_hot(targets, 10) * scores.softmax(1).log()).sum(1).mean()

    model = mlp(width=128)
    fit(model, adam(model, 0.02), digits(), loss)


@expect("non-finite")
def missing_value_in_one_row(fixed):
    x, y, x_val, y_val = surface()
    x = x.clone()
    x[1234, 3] = 0.0 if fixed else math.nan
    model = mlp(10, 1)
    fit(model, adam(model), (x, y, x_val, y_val), F.mse_loss, r_squared, epochs=4)


@expect("loss-spike", "diverging")
def rate_put_back_up_in_mid_run(fixed):
    x, y, x_val, y_val = digits()
    model = mlp()
    optimizer = adam(model, 2e-3)
    for epoch in range(10):
        for number, batch in enumerate(batches(x, y)):
            optimizer.param_groups[0]["lr"] = 1.0 if (epoch, number) == (7, 3) and not fixed else 2e-3
            train_on([batch], model, optimizer)
        validate(model, x_val, y_val)


@expect("label-shift")
def characters_as_their_own_targets(fixed):
    x, y, x_val, y_val = text()
    model = CharacterModel()
    data = x[:1600], (y if fixed else x)[:1600], x_val, y_val if fixed else x_val
    fit(model, adam(model, 3e-3), data, next_character_loss, epochs=2, size=16)


@expect("future-leak")
def language_model_by_hand_that_reads_both_ways(fixed):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.lstm = nn.Embedding(96, 24), nn.LSTM(24, 32, bidirectional=not fixed)
            self.out = nn.Linear(32 if fixed else 64, 96)

        def forward(self, tokens):
            return F.log_softmax(self.out(self.lstm(self.embed(tokens))[0]).view(-1, 96), 1)

    x, y, _, _ = text()
    model = Model()
    for inputs, targets in batches(x, y, 16)[:150]:
        model.zero_grad()
        F.nll_loss(model(inputs.T), targets.T.reshape(-1)).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.25)
        for parameter in model.parameters():
            parameter.data.add_(parameter.grad, alpha=-10)


@expect("overfitting")
def regression_on_sixty_noisy_rows(fixed):
    x, y, x_val, y_val = surface()
    rows = len(x) if fixed else 60
    model = mlp(10, 1, 128)
    data = x[:rows], y[:rows] + 0.6 * torch.randn(rows, 1), x_val, y_val + 0.6 * torch.randn_like(y_val)
    fit(model, adam(model), data, F.mse_loss, r_squared, epochs=6 if fixed else 120, size=30)
