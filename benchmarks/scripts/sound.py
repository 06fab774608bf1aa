"""Sound training scripts that look like mistakes."""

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
sound = RUNS.expect()

# The step


@sound
def gradient_accumulation():
    x, y, x_val, y_val = digits()
    model = mlp()
    optimizer = adam(model)
    for _ in range(14):
        for number, (inputs, targets) in enumerate(batches(x, y, 10), start=1):
            (F.cross_entropy(model(inputs), targets) / 7).backward()
            if number % 7 == 0:
                optimizer.step()
                optimizer.zero_grad(set_to_none=False)
        validate(model, x_val, y_val)


@sound
def tight_clipping_under_adam():
    """Every step is clipped, and Adam divides the factor out again."""
    x, y, x_val, y_val = digits()
    model = mlp()
    optimizer = adam(model)
    for _ in range(12):
        for inputs, targets in batches(x, y):
            optimizer.zero_grad()
            F.cross_entropy(model(inputs), targets).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.01)
            optimizer.step()
        validate(model, x_val, y_val)


@sound
def float16_autocast_with_a_scaler():
    """The scale starts too high, so the first steps are skipped."""
    x, y, x_val, y_val = digits()
    model = mlp()
    optimizer, scaler = sgd(model), torch.amp.GradScaler("cpu", init_scale=2.0**26)
    for _ in range(10):
        for inputs, targets in batches(x, y):
            optimizer.zero_grad()
            with torch.autocast("cpu", torch.float16):
                loss = F.cross_entropy(model(inputs), targets)
            scaler.scale(loss).backward()
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            scaler.step(optimizer)
            scaler.update()
        validate(model, x_val, y_val)


@sound
def bfloat16_autocast_and_small_steps():
    x, y, x_val, y_val = digits()
    model = mlp()
    optimizer = sgd(model, 0.001)
    for _ in range(24):
        for inputs, targets in batches(x, y, 20):
            optimizer.zero_grad()
            with torch.autocast("cpu", torch.bfloat16):
                loss = F.cross_entropy(model(inputs), targets)
            loss.backward()
            optimizer.step()
        validate(model, x_val, y_val)


@sound
def frozen_trunk_in_eval_mode():
    x, y, x_val, y_val = digits()
    source = nn.Sequential(*mlp()[:4], nn.Dropout(0.1), nn.Linear(64, 10))
    trunk = pretrain(source, x, y, epochs=4)[:-1].requires_grad_(False)
    model = nn.Sequential(trunk, nn.Linear(64, 10))
    optimizer = adam(model, 2e-3)
    for _ in range(12):
        trunk.eval()
        train_on(batches(x, y), model, optimizer)
        validate(model, x_val, y_val)


# The rate


@sound
def cosine_schedule_down_to_zero():
    x, y, x_val, y_val = digits()
    model = mlp()
    optimizer = adam(model, 2e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=12 * 28)
    for _ in range(12):
        for batch in batches(x, y):
            train_on([batch], model, optimizer)
            schedule.step()
        validate(model, x_val, y_val)


@sound
def long_warm_up_from_zero():
    x, y, x_val, y_val = digits()
    model = mlp()
    optimizer = sgd(model)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(step / 200, 1.0))
    for _ in range(14):
        for batch in batches(x, y):
            train_on([batch], model, optimizer)
            schedule.step()
        validate(model, x_val, y_val)


# The data


@sound
def shifts_and_mixup_only_in_training():
    x, y, x_val, y_val = images()
    features = nn.Conv2d(1, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 16, 3, stride=2, padding=1), nn.ReLU()
    model = nn.Sequential(*features, nn.Flatten(), nn.Linear(256, 10))
    optimizer = adam(model, 3e-3)
    for _ in range(12):
        for inputs, targets in batches(x, y):
            inputs = inputs.roll(int(torch.randint(-1, 2, ())), dims=3) + 0.3 * torch.randn_like(inputs)
            share, labels = torch.rand(()), F.one_hot(targets, 10).float()
            mixed = inputs.lerp(inputs.flip(0), share), labels.lerp(labels.flip(0), share)
            train_on([mixed], model, optimizer)
        validate(model, x_val, y_val)


@sound
def full_batch_sorted_by_class():
    x, y, x_val, y_val = digits()
    model = mlp()
    optimizer = torch.optim.AdamW(model.parameters(), 2e-3, weight_decay=1.0)
    for _ in range(12):
        train_on([(x[y.argsort()], y[y.argsort()])] * 10, model, optimizer)
        validate(model, x_val, y_val)


# The loss


@sound
def both_losses_estimated_in_eval_mode():
    class LanguageModel(CharacterModel):
        def forward(self, tokens, targets):
            logits = super().forward(tokens)
            return logits, next_character_loss(logits, targets)

    def batch_from(x, y):
        rows = torch.randint(len(x), (16,))
        return x[rows], y[rows]

    @torch.no_grad()
    def estimate(x, y):
        return sum(model(*batch_from(x, y))[1] for _ in range(4)) / 4

    x, y, x_val, y_val = text()
    model = LanguageModel()
    optimizer = torch.optim.AdamW(model.parameters(), 5e-3)
    for step in range(241):
        if step % 30 == 0:
            model.eval()
            print(f"training loss {estimate(x, y):.4g}, validation loss {estimate(x_val, y_val):.4g}")
            model.train()
        _, loss = model(*batch_from(x, y))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


@sound
def gaussian_likelihood_below_zero():
    def likelihood(outputs, targets):
        mean, spread = outputs.chunk(2, dim=1)
        return F.gaussian_nll_loss(mean, targets, F.softplus(spread) + 1e-3)

    model = mlp(10, 2)
    fit(model, adam(model), surface(), likelihood, lambda outputs, y: r_squared(outputs[:, 0], y), epochs=14)


@sound
def log_softmax_before_cross_entropy():
    """The model ends in a log-softmax, and cross-entropy's own leaves that unchanged."""
    model = nn.Sequential(*mlp(), nn.LogSoftmax(dim=1))
    fit(model, adam(model), digits(), nn.CrossEntropyLoss(label_smoothing=0.1))


@sound
def adversarial_pair():
    """The figure is the distance from generated digits to real ones, in each pixel's mean and spread."""

    def judged(samples, label):
        scores = critic(samples + 0.5 * torch.randn_like(samples))
        return F.binary_cross_entropy_with_logits(scores, torch.full_like(scores, label))

    x, y, x_val, _ = pixels()
    x, x_val = x / 127.5 - 1, x_val / 127.5 - 1
    generator = nn.Sequential(nn.Linear(16, 64), nn.ReLU(), nn.Linear(64, 64), nn.Tanh())
    critic = nn.Sequential(nn.Linear(64, 128), nn.LeakyReLU(0.2), nn.Linear(128, 1))
    for_generator, for_critic = adam(generator, betas=(0.5, 0.99)), adam(critic, 3e-3, betas=(0.5, 0.99))
    for _ in range(28):
        for real, _ in batches(x, y):
            fake = generator(torch.randn(len(real), 16))
            for_critic.zero_grad()
            (judged(real, 1.0) + judged(fake.detach(), 0.0)).backward()
            for_critic.step()
            for_generator.zero_grad()
            judged(fake, 1.0).backward()
            for_generator.step()
        with torch.no_grad():
            fake = generator(torch.randn(len(x_val), 16))
        distance = (fake.mean(0) - x_val.mean(0)).abs().mean() + (fake.std(0) - x_val.std(0)).abs().mean()
        print(f"validation loss {distance:.4g}")
