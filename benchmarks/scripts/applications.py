"""Mistakes and sound code in other tasks: segmentation, tagging, graphs, translation, diffusion and more."""

import copy
import math

import torch
import torch.nn.functional as F
from population import digits
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.optim import lr_scheduler
from torch.utils.data import DataLoader, TensorDataset

from scripts.parts import (
    Block,
    CharacterModel,
    Runs,
    adam,
    batches,
    fit,
    images,
    mlp,
    next_character_loss,
    pretrain,
    r_squared,
    sgd,
    surface,
    text,
    train_on,
    validate,
)

RUNS = Runs()
expect, sound = RUNS.expect, RUNS.expect()


def pixel_accuracy(outputs, targets):
    return f"accuracy {((outputs > outputs.mean()) == (targets > 0)).float().mean():.1%}"


def descend(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


# Segmentation


class UNet(nn.Module):
    def __init__(self, last=nn.Identity):
        super().__init__()

        def stage(inputs, outputs):
            return nn.Sequential(
                nn.Conv2d(inputs, outputs, 3, padding=1), nn.GroupNorm(2, outputs), nn.SiLU()
            )

        self.down, self.middle, self.merge = stage(1, 8), stage(8, 16), stage(16, 8)
        self.up, self.head = nn.ConvTranspose2d(16, 8, 2, 2), nn.Sequential(nn.Conv2d(8, 1, 1), last())

    def forward(self, x):
        skip = self.down(x)
        return self.head(self.merge(torch.cat([skip, self.up(self.middle(F.max_pool2d(skip, 2)))], 1)))


def masks(on=1.0):
    x, _, x_val, _ = images()
    return [part for each in (x, x_val) for part in (each + torch.randn_like(each) / 2, on * (each > 0))]


def segment(model, data, loss=F.binary_cross_entropy_with_logits):
    fit(model, adam(model, 3e-3), data, loss, pixel_accuracy, epochs=6)


@expect("target-range")
def masks_read_as_bytes(fixed):
    segment(UNet(), masks(1.0 if fixed else 255.0))


@expect("double-softmax")
def segmenter_that_ends_in_a_sigmoid(fixed):
    segment(UNet(nn.Identity if fixed else nn.Sigmoid), masks())


@expect("loss-broadcast")
def masks_without_their_channel(fixed):
    def loss(logits, mask):
        return (logits.sigmoid() - (mask if fixed else mask[:, 0])).abs().mean()

    segment(UNet(), masks(), loss)


@sound
def dice_and_focal_loss():
    def loss(logits, mask):
        p = logits.sigmoid()
        errors = F.binary_cross_entropy_with_logits(logits, mask, reduction="none")
        return (
            ((p - mask).square() * errors).mean()
            + 1
            - (2 * (p * mask).sum() + 1) / (p.sum() + mask.sum() + 1)
        )

    segment(UNet(), masks(), loss)


# Padded sequences


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.drop = nn.Embedding(97, 24, padding_idx=96), nn.Dropout(0.3)
        self.lstm, self.head = nn.LSTM(24, 24, batch_first=True, bidirectional=True), nn.Linear(48, 3)

    def forward(self, tokens, lengths):
        packed = pack_padded_sequence(self.embed(tokens), lengths, True, False)
        return self.head(self.drop(pad_packed_sequence(self.lstm(packed)[0], True, total_length=32)[0]))


def tag(*, clear=True, evaluate=True, resume=True):
    """Tag each character as a space, the start of a word or the rest of one."""
    model = Tagger()
    optimizer = torch.optim.RMSprop(model.parameters(), 2e-3)

    def loss_on(tokens):
        lengths = 16 + tokens[:, 0] % 17
        padding = torch.arange(32) >= lengths[:, None]
        tags = torch.where(tokens == 0, 0, torch.where(tokens.roll(1, 1) == 0, 1, 2)).masked_fill(
            padding, -100
        )
        return F.cross_entropy(model(tokens.masked_fill(padding, 96), lengths).mT, tags)

    for _ in range(6):
        if resume:
            model.train()
        for tokens, _ in batches(*text()[:2], 16)[:20]:
            if clear:
                model.zero_grad()
            loss_on(tokens).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
        if evaluate:
            model.eval()
        with torch.inference_mode():
            print(f"validation loss {loss_on(text()[2]):.3g}")


@expect("stale-gradients")
def clipping_that_hides_uncleared_gradients(fixed):
    tag(clear=fixed)


@expect("validation-in-training-mode")
def inference_mode_taken_for_eval(fixed):
    tag(evaluate=fixed)


@expect("training-in-eval-mode")
def tagger_left_in_eval_mode(fixed):
    tag(resume=fixed)


# Translation


class Translator(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.place, self.head = nn.Embedding(96, 32), nn.Embedding(12, 32), nn.Linear(32, 96)
        self.transformer = nn.Transformer(32, 2, 1, 1, 64, batch_first=True)

    def forward(self, source, target, masked):
        source, target = (self.embed(t) + self.place.weight[: t.shape[1]] for t in (source, target))
        mask = nn.Transformer.generate_square_subsequent_mask(target.shape[1]) if masked else None
        return self.head(self.transformer(source, target, tgt_mask=mask))


def translate(*, masked=True, shifted=True):
    model = Translator()
    optimizer = adam(model, 2e-3)
    for tokens, _ in batches(*text()[:2], 32)[:120]:
        source = tokens[:, :12]
        target = source.flip(1)
        given, wanted = (target[:, :-1], target[:, 1:]) if shifted else (target, target)
        descend(optimizer, loss := next_character_loss(model(source, given, masked), wanted))
    print(f"loss {loss.item():.3g}")


@expect("future-leak")
def decoder_without_its_mask(fixed):
    translate(masked=fixed)


@expect("label-shift")
def decoder_fed_its_own_targets(fixed):
    translate(shifted=fixed)


# A language model's loop


def pretrain_language_model(*, rate_of, clear_inside=False):
    model = CharacterModel(32)
    optimizer = torch.optim.AdamW(model.parameters(), 2e-3, betas=(0.9, 0.95), weight_decay=0.1)
    x, y, x_val, y_val = text()
    for step in range(150):
        for group in optimizer.param_groups:
            group["lr"] = rate_of(step)
        if step % 25 == 0:
            validate(model, x_val, y_val, next_character_loss)
        for _ in range(2):
            rows = torch.randint(len(x), (8,))
            (next_character_loss(model(x[rows]), y[rows]) / 2).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        if clear_inside:
            optimizer.zero_grad(set_to_none=True)
        optimizer.step()
        optimizer.zero_grad(set_to_none=True)


def cosine(step, end=150):
    return 1e-3 * min((step + 1) / 5, 1) * (1 + math.cos(math.pi * min(step / end, 1)))


@expect("schedule-ended")
def cosine_whose_length_is_in_epochs(fixed):
    pretrain_language_model(rate_of=lambda step: cosine(step, 150 if fixed else 20))


@expect("no-update")
def warm_up_in_whole_numbers(fixed):
    pretrain_language_model(rate_of=lambda step: 2e-3 * min(step / 20 if fixed else step // 200, 1))


@expect("no-update")
def accumulated_gradients_set_to_none(fixed):
    pretrain_language_model(rate_of=cosine, clear_inside=not fixed)


# Graphs


class GraphNetwork(nn.Module):
    def __init__(self, hold=nn.ModuleList):
        super().__init__()
        self.first, self.later = nn.Linear(64, 32), hold([nn.Linear(32, 32), nn.Linear(32, 10)])

    def forward(self, x, adjacency):
        x = self.first(x)
        for layer in self.later:
            x = layer(F.dropout(torch.sparse.mm(adjacency, x).relu(), 0.5, self.training))
        return x.log_softmax(1)


def classify_nodes(model, decay=5e-4):
    x, y = (part[:600] for part in digits()[:2])
    adjacency = (
        torch.zeros(600, 600).scatter(1, torch.cdist(x, x).topk(5, largest=False)[1], 0.2)
    ).to_sparse()
    optimizer = adam(model, 0.01, weight_decay=decay)
    for _ in range(120):
        descend(optimizer, F.nll_loss(model.train()(x, adjacency)[:300], y[:300]))
        with torch.no_grad():
            loss = F.nll_loss(model.eval()(x, adjacency)[300:], y[300:])
    print(f"validation loss {loss:.3g}")


@expect("unregistered-parameter")
def graph_layers_in_a_tuple(fixed):
    classify_nodes(GraphNetwork(nn.ModuleList if fixed else tuple))


@expect("decay-too-strong")
def decay_that_lost_its_exponent(fixed):
    classify_nodes(GraphNetwork(), 5e-4 if fixed else 5)


# Tables and series


def regress(model, optimizer, data, loss=F.mse_loss):
    fit(model, optimizer, data, loss, r_squared, epochs=8)


@expect("loss-broadcast")
def ratings_as_a_column(fixed):
    users, items, head = nn.Embedding(50, 8), nn.Embedding(40, 8), mlp(16, 1)
    optimizer = adam(nn.ModuleList([users, items, head]), 0.01)
    ratings = torch.randn(50, 1) + torch.randn(40)
    for _ in range(200):
        user, item = torch.randint(50, (64,)), torch.randint(40, (64,))
        predicted = head(torch.cat([users(user), items(item)], 1)).squeeze()
        wanted = ratings[user, item]
        descend(optimizer, loss := F.smooth_l1_loss(predicted, wanted if fixed else wanted[:, None]))
    print(f"loss {loss.item():.3g}")


@expect("validation-shift")
def only_the_training_table_standardised(fixed):
    x, y, x_val, y_val = surface()
    model = mlp(10, 1)
    regress(model, adam(model, 3e-3), (x, y, x_val if fixed else 3 * x_val + 7, y_val))


@expect("unshuffled-data")
def table_sorted_by_its_target(fixed):
    x, y, x_val, y_val = surface()
    order = y[:, 0].argsort()
    loader = DataLoader(TensorDataset(x[order], y[order]), 40, shuffle=fixed)
    model = mlp(10, 1)
    optimizer = sgd(model, 0.01)
    for _ in range(6):
        train_on(loader, model, optimizer, F.mse_loss)
        validate(model, x_val, y_val, F.mse_loss, r_squared)


@expect("non-finite")
def constant_column_divided_by_its_std(fixed):
    x, y, x_val, y_val = surface()
    x[:, 3] = x_val[:, 3] = 0
    std = x.std(0) + (1e-6 if fixed else 0)
    model = mlp(10, 1)
    regress(model, adam(model, 3e-3), (x / std, y, x_val / std, y_val))


@expect("non-finite")
def root_of_a_distance_of_zero(fixed):
    model = mlp(outputs=8)
    optimizer = adam(model)
    for x, y in 5 * batches(*digits()[:2]):
        codes = model(x)
        distances = ((codes[:, None] - codes).square().sum(-1) + (1e-6 if fixed else 0)).sqrt()
        descend(optimizer, loss := torch.where(y[:, None] == y, distances, (2 - distances).relu()).mean())
    print(f"loss {loss.item():.3g}")


class Forecaster(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(1, 32, batch_first=True), nn.Linear(32, 1)

    def forward(self, x):
        return self.head(self.lstm(x)[1][0][-1])


def series():
    windows = (torch.arange(1500.0).div(4).sin() + 0.1 * torch.randn(1500)).unfold(0, 13, 1)[..., None]
    return windows[:1200, :12], windows[:1200, 12], windows[1200:, :12], windows[1200:, 12]


@expect("target-scale", "input-scale", "saturated-units")
def prices_never_scaled(fixed):
    model = Forecaster()
    regress(model, adam(model, 3e-3), [part if fixed else 30_000 + 4000 * part for part in series()])


@sound
def series_in_the_order_of_time():
    x, y, x_val, y_val = series()
    model = Forecaster()
    optimizer = adam(model, 3e-3)
    for _ in range(8):
        train_on(zip(x.split(32), y.split(32), strict=True), model, optimizer, F.mse_loss)
        validate(model, x_val, y_val, F.mse_loss, r_squared)


# Fine-tuning


@expect("no-gradient", "unregistered-parameter", "no-update")
def trunk_thawed_but_not_in_the_optimiser(fixed):
    model = pretrain(mlp(), *digits()[:2], epochs=3).requires_grad_(False)
    model[-1] = nn.Linear(64, 10)
    optimizer = adam(model[-1] if fixed else model[0])
    fit(model, optimizer, digits(), epochs=5)


@expect("no-gradient", "no-update")
def loss_rebuilt_from_its_number(fixed):
    def loss(outputs, targets):
        value = F.cross_entropy(outputs, targets)
        return value if fixed else torch.tensor(value.item(), requires_grad=True)

    model = mlp()
    fit(model, adam(model), digits(), loss, epochs=6)


@expect("schedule-ended")
def step_decay_called_for_each_batch(fixed):
    x, y, x_val, y_val = images()
    model = nn.Sequential(nn.Conv2d(1, 8, 3), nn.Tanh(), nn.Flatten(), nn.Linear(288, 10))
    optimizer = torch.optim.Adadelta(model.parameters(), 1.0)
    scheduler = lr_scheduler.StepLR(optimizer, 1, 0.7)
    for _ in range(8):
        for batch in batches(x, y):
            train_on([batch], model, optimizer)
            if not fixed:
                scheduler.step()
        validate(model, x_val, y_val)
        if fixed:
            scheduler.step()


@expect("update-lost")
def transformer_cast_to_bfloat16(fixed):
    model = CharacterModel(32).to(torch.float32 if fixed else torch.bfloat16)
    optimizer = sgd(model, 0.01, momentum=0.0)
    train_on(batches(*text()[:2], 8)[:120], model, optimizer, next_character_loss)
    validate(model, *text()[2:], next_character_loss)


@sound
def head_first_and_then_everything():
    model = pretrain(mlp(), *digits()[:2], epochs=5).requires_grad_(False)
    model[-1] = nn.Linear(64, 10)
    optimizer = adam(model, 3e-3)
    fit(model, optimizer, digits(), epochs=3)
    model.requires_grad_(True)
    optimizer.param_groups[0]["lr"] = 3e-4
    fit(model, optimizer, digits(), epochs=4)


@sound
def distillation_at_a_temperature():
    teacher, student = pretrain(mlp(), *digits()[:2]).eval(), mlp(width=32)
    optimizer = adam(student, 3e-3)
    for _ in range(8):
        for x, y in batches(*digits()[:2]):
            with torch.no_grad():
                soft = (teacher(x) / 4).softmax(1)
            scores = student(x)
            matched = F.kl_div((scores / 4).log_softmax(1), soft, reduction="batchmean")
            descend(optimizer, 0.9 * 16 * matched + 0.1 * F.cross_entropy(scores, y))
        validate(student, *digits()[2:])


# Other objectives


@sound
def contrastive_pairs_with_a_learnt_temperature():
    towers = nn.ModuleList([mlp(32, 16), mlp(32, 16)])
    scale = nn.Parameter(torch.tensor(math.log(1 / 0.07)))
    optimizer = torch.optim.AdamW([*towers.parameters(), scale], 2e-3)
    for x, _ in 8 * batches(*digits()[:2]):
        top, bottom = (F.normalize(tower(half)) for tower, half in zip(towers, x.chunk(2, 1), strict=True))
        scores, pairs = scale.exp() * top @ bottom.T, torch.arange(len(x))
        descend(optimizer, loss := (F.cross_entropy(scores, pairs) + F.cross_entropy(scores.T, pairs)) / 2)
    print(f"loss {loss.item():.3g}")


@sound
def diffusion_with_a_zero_output_layer():
    model = mlp(72, 64, 128)
    nn.init.zeros_(model[-1].weight)
    average, optimizer = copy.deepcopy(model).requires_grad_(False), adam(model, 2e-3)
    for x, _ in 12 * batches(*digits()[:2]):
        time, noise = torch.rand(len(x), 1), torch.randn_like(x)
        inputs = torch.cat(
            [time.sqrt() * noise + (1 - time).sqrt() * x, (time * 2 ** torch.arange(8)).sin()], 1
        )
        descend(optimizer, loss := F.mse_loss(model(inputs), noise))
        for slow, fast in zip(average.parameters(), model.parameters(), strict=True):
            slow.lerp_(fast.detach(), 0.01)
    print(f"loss {loss.item():.3g}")


@sound
def policy_gradient_on_a_bandit():
    policy = mlp()
    optimizer = adam(policy, 3e-3)
    for x, y in 10 * batches(*digits()[:2]):
        choice = torch.distributions.Categorical(logits=policy(x))
        action = choice.sample()
        reward = (action == y).float()
        descend(
            optimizer,
            -(choice.log_prob(action) * (reward - reward.mean())).mean() - 0.01 * choice.entropy().mean(),
        )
    print(f"reward {reward.mean():.2f}")


@sound
def differential_equation_as_the_loss():
    model = nn.Sequential(nn.Linear(1, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 1))
    optimizer = adam(model, 3e-3)
    for _ in range(400):
        t = (3 * torch.rand(64, 1)).requires_grad_()
        u = model(t)
        (slope,) = torch.autograd.grad(u.sum(), t, create_graph=True)
        descend(
            optimizer, loss := (slope + u).square().mean() + (model(torch.zeros(1, 1)) - 1).square().sum()
        )
    print(f"loss {loss.item():.3g}")


@sound
def two_tasks_in_turn():
    trunk, heads = mlp(outputs=32), nn.ModuleList([nn.Linear(32, 10), nn.Linear(32, 64)])
    optimizer = adam(nn.ModuleList([trunk, heads]), 2e-3)
    for step, (x, y) in enumerate(10 * batches(*digits()[:2])):
        output = heads[step % 2](trunk(x).relu())
        descend(optimizer, loss := F.mse_loss(output, x) if step % 2 else F.cross_entropy(output, y))
    print(f"loss {loss.item():.3g}")


@sound
def state_carried_between_windows():
    embed, lstm, head = parts = nn.ModuleList([nn.Embedding(96, 24), nn.LSTM(24, 48), nn.Linear(48, 96)])
    optimizer, state = sgd(parts, 5.0, momentum=0.0), None
    stream = text()[0][:1600].reshape(16, -1).T
    for start in range(0, len(stream) - 17, 16):
        hidden, state = lstm(embed(stream[start : start + 16]), state)
        state = tuple(part.detach() for part in state)
        optimizer.zero_grad()
        (loss := next_character_loss(head(hidden), stream[start + 1 : start + 17])).backward()
        nn.utils.clip_grad_norm_(parts.parameters(), 0.25)
        optimizer.step()
    print(f"loss {loss.item():.3g}")


@sound
def checkpointed_blocks_under_one_cycle():
    stem, blocks, head = parts = nn.ModuleList(
        [nn.Linear(8, 32), nn.Sequential(Block(32), Block(32)), nn.Linear(256, 10)]
    )
    optimizer = torch.optim.AdamW(parts.parameters())
    scheduler = lr_scheduler.OneCycleLR(optimizer, 5e-3, 5 * 28)
    for x, y in 5 * batches(*digits()[:2]):
        hidden = torch.utils.checkpoint.checkpoint(blocks, stem(x.view(-1, 8, 8)), use_reentrant=False)
        descend(optimizer, loss := F.cross_entropy(head(hidden.flatten(1)), y, label_smoothing=0.1))
        scheduler.step()
    print(f"loss {loss.item():.3g}")
