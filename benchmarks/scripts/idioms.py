"""Mistakes and sound code in loops of other shapes: several networks, phases, and losses written by hand."""

import copy

import torch
import torch.nn.functional as F
from population import digits
from torch import nn
from torch.optim.lr_scheduler import ReduceLROnPlateau
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from scripts.applications import descend
from scripts.parts import Runs, adam, batches, evaluate, mlp, sgd, train_on

RUNS = Runs()
expect, sound = RUNS.expect, RUNS.expect()


@expect("schedule-ended")
def plateau_scheduler_that_wants_a_higher_loss(fixed):
    x, y, x_val, y_val = digits()
    model = mlp()
    optimizer = sgd(model, 0.03, momentum=0.0)
    scheduler = ReduceLROnPlateau(optimizer, "min" if fixed else "max", patience=1)
    for _ in range(24):
        train_on(batches(x, y), model, optimizer)
        with torch.no_grad():
            scheduler.step(loss := F.cross_entropy(model(x_val), y_val))
    print(f"validation loss {loss:.3g}")


@expect("no-gradient")
def head_replaced_in_mid_run(fixed):
    x, y, x_val, y_val = digits()
    model = mlp(outputs=2)
    optimizer = adam(model, 3e-3)
    train_on(4 * batches(x, y // 5), model, optimizer)
    model.requires_grad_(False)[-1] = nn.Linear(64, 10)
    if fixed:
        optimizer.add_param_group({"params": model[-1].parameters(), "lr": 0.02})
    train_on(4 * batches(x, y), model, optimizer)
    evaluate(model, x_val, y_val)


@expect("no-gradient")
def fakes_detached_for_the_generator_too(fixed):
    generator, critic = mlp(8, 2, 32), mlp(2, 1, 32)
    for_generator, for_critic = adam(generator), adam(critic)
    for real in 3 + torch.randn(200, 64, 2):
        fakes = generator(torch.randn(64, 8))
        descend(for_critic, (F.softplus(-critic(real)) + F.softplus(critic(fakes.detach()))).mean())
        descend(for_generator, F.softplus(-critic(fakes if fixed else fakes.detach())).mean())
    print(f"mean {fakes.mean():.2f}, where 3 is wanted")


@expect("validation-in-training-mode")
def averaged_copy_left_in_training_mode(fixed):
    x, y, x_val, y_val = digits()
    model = nn.Sequential(mlp(outputs=64), nn.Dropout(0.5), nn.Linear(64, 10))
    optimizer, averaged = adam(model, 3e-3), AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.5))
    for _ in range(6):
        train_on(batches(x, y), model.train(), optimizer)
        averaged.update_parameters(model)
        (averaged if fixed else model).eval()
        evaluate(averaged, x_val, y_val)


@expect("unshuffled-data")
def sorted_one_hot_rows_under_a_hand_written_loss(fixed):
    x, y, x_val, y_val = digits()
    model, order = mlp(), torch.randperm(len(y)) if fixed else y.argsort()
    optimizer = sgd(model, 0.05)
    for rows in 3 * order.split(25):
        descend(optimizer, -(F.one_hot(y[rows], 10).float() * model(x[rows]).log_softmax(1)).sum(1).mean())
    evaluate(model, x_val, y_val)


@expect("target-range")
def standardised_pixels_in_a_hand_written_binary_loss(fixed):
    pixels = torch.rand(1000, 8).repeat(1, 8).round()
    model = nn.Sequential(mlp(outputs=64), nn.Sigmoid())
    optimizer = adam(model, 3e-3)
    for x in 5 * (pixels if fixed else 2 * pixels - 1).split(50):
        p = model(x).clamp(1e-6, 1 - 1e-6)
        descend(optimizer, loss := -(p.log() * x + (1 - p).log() * (1 - x)).mean())
    print(f"loss {loss.item():.3g}")


@expect("label-shift")
def decoder_loop_fed_the_token_that_it_is_to_predict(fixed):
    embed, encoder, decoder, head = parts = nn.ModuleList(
        [nn.Embedding(10, 16), nn.GRU(16, 48, batch_first=True), nn.GRUCell(16, 48), nn.Linear(48, 10)]
    )
    optimizer = adam(parts, 0.01)
    for source in torch.randint(1, 10, (100, 32, 6)):
        target, state, scores = F.pad(source.flip(1), (1, 0)), encoder(embed(source))[1][0], []
        for position in range(6):
            state = decoder(embed(target[:, position + (not fixed)]), state)
            scores.append(head(state))
        descend(optimizer, loss := F.cross_entropy(torch.stack(scores, 2), target[:, 1:]))
    print(f"loss {loss.item():.3g}")


@expect("batch-leak", "attention-axis")
def pooling_with_a_softmax_over_the_batch(fixed):
    read, score, head = parts = nn.ModuleList(
        [nn.GRU(8, 32, batch_first=True), mlp(32, 1), nn.Linear(32, 10)]
    )

    def forward(x):
        rows = read(x.view(-1, 8, 8))[0]
        return head((score(rows).softmax(1 if fixed else 0) * rows).sum(1))

    parts.forward = forward
    x, y, x_val, y_val = digits()
    train_on(4 * batches(x, y), parts, adam(parts, 0.01))
    print(f"accuracy {(torch.cat([parts(row) for row in x_val]).argmax(1) == y_val).float().mean():.1%}")


@expect("loss-broadcast")
def temporal_difference_target_of_a_row_and_a_column(fixed):
    value = mlp(4, 1, 32)
    optimizer = adam(value, 3e-3)
    for state in torch.randn(200, 64, 4):
        reward = state[:, :1] if fixed else state[:, 0]
        with torch.no_grad():
            target = reward + 0.5 * value(state.roll(1, 1))
        descend(optimizer, loss := (value(state) - target).square().mean())
    print(f"loss {loss.item():.3g}")


@sound
def q_learning_whose_loss_rises():
    """An agent on a line earns 1 for each step near the middle, and ends its episode past either end."""
    online = mlp(1, 2, 32)
    optimizer, frozen = adam(online, 3e-3), copy.deepcopy(online)
    for step in range(800):
        place, action = 2 * torch.rand(64, 1) - 1, torch.randint(2, (64, 1))
        after = place + 0.2 * (2 * action - 1) + 0.3 * torch.randn(64, 1)
        with torch.no_grad():
            target = 1 + 0.95 * frozen(after).amax(1, keepdim=True) * (after.abs() < 1)
        descend(optimizer, loss := F.smooth_l1_loss(online(place).gather(1, action), target))
        if step % 40 == 39:
            frozen.load_state_dict(online.state_dict())
    print(
        f"loss {loss.item():.3g}, actions at -0.8 and 0.8: {online(torch.tensor([[-0.8], [0.8]])).argmax(1)}"
    )


@sound
def boundary_term_beside_a_derivative():
    model = nn.Sequential(nn.Linear(1, 32), nn.Tanh(), nn.Linear(32, 1))
    optimizer, t = adam(model, 3e-3), torch.linspace(0, 1, 50)[:, None].requires_grad_()
    for _ in range(150):
        u = model(t)
        (slope,) = torch.autograd.grad(u.sum(), t, create_graph=True)
        descend(optimizer, loss := (slope - 10).square().mean() + 0.1 * u[-1].square().sum())
    print(f"loss {loss.item():.3g}")
