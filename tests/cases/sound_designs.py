"""Sound models of many architectures and calling conventions. None may get a warning or an error."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
import transformers
from torch import nn
from torch.nn.utils import prune
from torch.nn.utils.rnn import pack_padded_sequence
from torch.utils.checkpoint import checkpoint

from cases.case import Case, Collection, Net, dense, head, mlp, on_digits, on_images, on_tokens, pooled_head

CASES = Collection()
sound = CASES.expect()
TINY = {"vocab_size": 200, "hidden_size": 64, "num_hidden_layers": 3, "num_attention_heads": 4}


def conv(fan_in, fan_out, **options):
    return nn.Conv2d(fan_in, fan_out, 3, padding=1, **options)


def conv_norm(fan_in, fan_out, **options):
    return nn.Sequential(conv(fan_in, fan_out, bias=False, **options), nn.BatchNorm2d(fan_out))


def reconstructing(model, shape=(1, 8, 8)):
    case = on_digits(model, shape=shape)
    case.targets, case.loss = case.inputs.clone(), F.mse_loss
    return case


def trained(case):
    optimizer = torch.optim.Adam(case.model.parameters(), lr=0.01)
    for _ in range(40):
        case.loss(case.model(case.inputs), case.targets).backward()
        optimizer.step()
        optimizer.zero_grad()
    return case


def padded_tokens():
    tokens = torch.randint(5, 200, (8, 16))
    mask = (torch.arange(16) < torch.randint(4, 17, (8, 1))).long()
    return {"input_ids": tokens * mask, "attention_mask": mask}


@sound
def convnet_with_pooling_and_dropout():
    body = conv(1, 16), nn.ReLU(), conv(16, 32), nn.ReLU(), nn.MaxPool2d(2), nn.Dropout2d(0.25), nn.Flatten()
    return on_images(
        nn.Sequential(*body, nn.Linear(512, 64), nn.ReLU(), nn.Dropout(0.5), head(), nn.LogSoftmax(1))
    )


@sound
def resnet_with_in_place_sums():
    def block(net, x):
        y = net.second(F.relu(net.first(x), inplace=True))
        y += x
        return F.relu(y, inplace=True)

    blocks = [Net(block, first=conv_norm(16, 16), second=conv_norm(16, 16)) for _ in range(9)]
    return on_images(nn.Sequential(conv_norm(1, 16), nn.ReLU(), *blocks, pooled_head(16)), rows=32)


@sound
def depthwise_with_squeeze_and_excitation():
    def block(net, x):
        y = F.silu(net.depthwise(x))
        return x + net.project(y * net.up(F.relu(net.down(y.mean((2, 3), keepdim=True)))).sigmoid())

    parts = lambda: {
        "depthwise": conv_norm(16, 16, groups=16),
        "down": nn.Conv2d(16, 4, 1),
        "up": nn.Conv2d(4, 16, 1),
        "project": conv_norm(16, 16),
    }
    blocks = [Net(block, **parts()) for _ in range(4)]
    return on_images(nn.Sequential(conv_norm(1, 16), nn.SiLU(), *blocks, pooled_head(16)), rows=32)


@sound
def unet_with_transposed_convolutions():
    def forward(net, x):
        skip = F.relu(net.first(x))
        return net.out(torch.cat([skip, F.relu(net.up(F.relu(net.down(skip))))], 1))

    down, up = conv_norm(8, 16, stride=2), nn.ConvTranspose2d(16, 8, 2, stride=2)
    return reconstructing(Net(forward, first=conv_norm(1, 8), down=down, up=up, out=conv(16, 1)))


@sound
def variational_autoencoder():
    def forward(net, x):
        mean, log_variance = net.encode(x).chunk(2, 1)
        sample = mean + torch.randn_like(mean) * (log_variance / 2).exp()
        return net.decode(sample), mean, log_variance

    def loss(output, targets):
        rebuilt, mean, log_variance = output
        divergence = (mean.square() + log_variance.exp() - 1 - log_variance).sum() / 2
        return F.mse_loss(rebuilt, targets, reduction="sum") + divergence

    encode = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 16))
    decode = nn.Sequential(nn.Linear(8, 64), nn.ReLU(), nn.Linear(64, 64))
    case = reconstructing(Net(forward, encode=encode, decode=decode), (64,))
    case.loss = loss
    return case


@sound
def autoencoder_with_tied_weights():
    forward = lambda net, x: F.linear(torch.tanh(net.encode(x)), net.encode.weight.T)
    return reconstructing(Net(forward, encode=nn.Linear(64, 24)), (64,))


@sound
def discriminator_step_on_real_and_fake():
    def step(model, real):
        fake = model["generator"](torch.randn(len(real), 8)).detach()
        return F.softplus(-model["critic"](real)).mean() + F.softplus(model["critic"](fake)).mean()

    generator = nn.Sequential(dense(8), nn.ReLU(), nn.Linear(64, 64))
    critic = nn.Sequential(nn.Linear(64, 64, bias=False), nn.BatchNorm1d(64), nn.LeakyReLU(0.2), dense(64, 1))
    return Case(nn.ModuleDict({"generator": generator, "critic": critic}), on_digits(None).inputs, step=step)


@sound
def critic_with_a_gradient_penalty():
    def step(model, real):
        scores = model(real.requires_grad_())
        (slope,) = torch.autograd.grad(scores.sum(), real, create_graph=True)
        return scores.mean() + (slope.norm(dim=1) - 1).square().mean()

    normed = nn.utils.parametrizations.spectral_norm
    model = nn.Sequential(normed(nn.Linear(64, 64)), nn.LeakyReLU(0.2), normed(nn.Linear(64, 1)))
    return Case(model, on_digits(None).inputs, step=step)


@sound
def contrastive_pairs():
    def step(model, batch):
        one, other = (F.normalize(model(batch + 0.3 * torch.randn_like(batch))) for _ in range(2))
        return F.cross_entropy(one @ other.T / 0.2, torch.arange(len(batch)))

    model = nn.Sequential(nn.Linear(64, 64, bias=False), nn.BatchNorm1d(64), nn.ReLU(), nn.Linear(64, 32))
    return Case(model, on_digits(None).inputs, step=step)


@sound
def hand_written_recurrence():
    def forward(net, x):
        state = x.new_zeros(len(x), 32)
        for row in x.unbind(1):
            state = torch.tanh(net.read(row) + net.carry(state))
        return net.out(state)

    return on_digits(Net(forward, read=nn.Linear(8, 32), carry=nn.Linear(32, 32), out=head(32)), shape=(8, 8))


@sound
def packed_bidirectional_gru():
    def forward(net, x):
        packed = pack_padded_sequence(net.embed(x), (x > 0).sum(1), batch_first=True, enforce_sorted=False)
        return net.out(torch.cat(net.gru(packed)[1][-2:].unbind(), 1))

    gru = nn.GRU(16, 32, 2, dropout=0.2, bidirectional=True)
    model = Net(forward, embed=nn.Embedding(200, 16, padding_idx=0), gru=gru, out=head())
    return Case(model, padded_tokens()["input_ids"], torch.randint(10, (8,)), F.cross_entropy)


@sound
def causal_attention_by_hand():
    def block(net, x):
        q, k, v = net.qkv(net.norm(x)).unflatten(-1, (3, 4, 16)).permute(2, 0, 3, 1, 4)
        future = torch.ones(24, 24).triu(1).bool()
        weights = net.drop((q @ k.mT / 4).masked_fill(future, -torch.inf).softmax(-1))
        return x + net.out((weights @ v).transpose(1, 2).flatten(2))

    parts = lambda: {"norm": nn.LayerNorm(64), "qkv": nn.Linear(64, 192), "out": nn.Linear(64, 64)}
    blocks = [Net(block, drop=nn.Dropout(0.1), **parts()) for _ in range(4)]
    return on_tokens(nn.Sequential(nn.Embedding(100, 64), *blocks, nn.LayerNorm(64), nn.Linear(64, 100)), 100)


@sound
def mixture_of_experts():
    def forward(net, x):
        weights, chosen = net.router(x).softmax(1).max(1)
        mixed = torch.zeros_like(x)
        for index, expert in enumerate(net.experts):
            mixed[chosen == index] = expert(x[chosen == index])
        return net.out(x + weights[:, None] * mixed)

    experts = nn.ModuleList(nn.Sequential(dense(), nn.GELU(), dense()) for _ in range(12))
    return on_digits(Net(forward, router=nn.Linear(64, 12), experts=experts, out=head()), rows=32)


@sound
def stochastic_depth_and_layer_scale():
    def block(net, x):
        branch = net.scale * net.body(x)
        if net.training:
            branch = branch * x.new_empty(len(x), 1).bernoulli_(0.8).div_(0.8)
        return x + branch

    body = lambda: nn.Sequential(nn.LayerNorm(64), nn.Linear(64, 128), nn.GELU(), nn.Linear(128, 64))
    blocks = [Net(block, body=body(), scale=nn.Parameter(torch.full((64,), 1e-6))) for _ in range(8)]
    return on_digits(nn.Sequential(dense(), *blocks, nn.LayerNorm(64), head()))


@sound
def selu_with_alpha_dropout():
    blocks = [(dense(std=1 / 8), nn.SELU(), nn.AlphaDropout(0.1)) for _ in range(12)]
    return on_digits(nn.Sequential(*(part for block in blocks for part in block), head()))


@sound
def matrix_factorisation():
    forward = lambda net, pairs: (net.users(pairs[:, 0]) * net.items(pairs[:, 1])).sum(1)
    model = Net(forward, users=nn.Embedding(500, 16, sparse=True), items=nn.Embedding(500, 16, max_norm=1.0))
    return Case(model, torch.randint(500, (128, 2)), torch.randn(128), F.mse_loss)


@sound
def regression_on_one_input():
    x = torch.linspace(-3, 3, 128)[:, None]
    model = nn.Sequential(nn.Linear(1, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 1))
    return Case(model, x, x.sin(), F.mse_loss, torch.optim.Adam(model.parameters()))


@sound
def dataclass_output_with_its_own_loss():
    @dataclass
    class Output:
        logits: torch.Tensor
        loss: torch.Tensor

    class Model(nn.Sequential):
        def forward(self, x, labels):
            logits = super().forward(x)
            return Output(logits, F.cross_entropy(logits, labels))

    case = on_digits(None)
    return Case(Model(*mlp(2, nn.ReLU)), {"x": case.inputs, "labels": case.targets})


@sound
def reentrant_checkpoint():
    forward = lambda net, x: net.out(checkpoint(net.body, net.first(x), use_reentrant=True))
    body = nn.Sequential(nn.ReLU(), dense(), nn.ReLU(), nn.Dropout(0.1))
    return on_digits(Net(forward, first=dense(), body=body, out=head()))


@sound
def bfloat16_throughout():
    case = on_digits(nn.Sequential(dense(), nn.LayerNorm(64), nn.GELU(), mlp(4, nn.ReLU)).bfloat16())
    case.inputs = case.inputs.bfloat16()
    return case


@sound
def autocast_inside_forward():
    def forward(net, x):
        with torch.autocast(x.device.type, torch.bfloat16):
            return net.body(x).float()

    return on_digits(Net(forward, body=mlp(4, nn.ReLU)))


@sound
def compiled():
    return on_digits(torch.compile(mlp(3, nn.ReLU), backend="eager"))


@sound
def fresh_bert_with_padding():
    config = transformers.BertConfig(**TINY, intermediate_size=128, num_labels=3)
    return Case(
        transformers.BertForSequenceClassification(config), padded_tokens() | {"labels": torch.arange(8) % 3}
    )


@sound
def fresh_t5():
    config = transformers.T5Config(
        vocab_size=200, d_model=64, d_kv=16, d_ff=128, num_layers=2, num_heads=4, decoder_start_token_id=0
    )
    batch = padded_tokens() | {"labels": torch.randint(1, 200, (8, 6))}
    return Case(transformers.T5ForConditionalGeneration(config), batch)


@sound
def fresh_vision_transformer():
    config = transformers.ViTConfig(**TINY, image_size=8, patch_size=2, num_channels=1, num_labels=10)
    case = on_images(None, rows=32)
    return Case(
        transformers.ViTForImageClassification(config), {"pixel_values": case.inputs, "labels": case.targets}
    )


@sound
def tagger_on_one_sentence():
    forward = lambda net, x: net.out(net.lstm(net.embed(x)[:, None])[0][:, 0])
    model = Net(forward, embed=nn.Embedding(50, 16), lstm=nn.LSTM(16, 64), out=head())
    return Case(model, torch.randint(50, (20,)), torch.randint(10, (20,)), F.cross_entropy)


@sound
def sequence_first_with_one_number_for_each_step():
    model = Net(lambda net, x: net.out(net.gru(x)[0])[..., 0], gru=nn.GRU(3, 32), out=nn.Linear(32, 1))
    return Case(model, torch.randn(20, 8, 3), torch.randn(20, 8), F.mse_loss)


@sound
def graph_attention_over_its_own_adjacency():
    def forward(net, x):
        nodes = net.a(x)
        return net.out((nodes @ nodes.T / 8).masked_fill(~net.edges, -1e9).softmax(1) @ nodes)

    edges = (torch.rand(40, 40) < 0.1) | torch.eye(40).bool()
    return on_digits(Net(forward, a=nn.Linear(64, 64), out=head(), edges=edges), rows=40)


@sound
def initialises_itself_from_its_first_batch():
    def forward(net, x):
        if not net.ready:
            net.a.bias.data -= net.a(x).detach().mean(0)
            net.ready = True
        return net.out(F.relu(net.a(x)))

    return on_digits(Net(forward, a=dense(), out=head(), ready=False))


@sound
def value_network_whose_targets_hardly_vary():
    model = nn.Sequential(nn.Linear(4, 64), nn.ReLU(), nn.Linear(64, 1))
    return Case(model, torch.randn(64, 4), 1 + 0.05 * torch.randn(64, 1), F.mse_loss)


@sound
def generator_trained_through_a_critic():
    generator, critic = mlp(1, nn.ReLU), nn.Sequential(dense(10), nn.LeakyReLU(0.2), nn.Linear(64, 1))
    loss, optimizer = F.binary_cross_entropy_with_logits, torch.optim.Adam(generator.parameters())
    return Case(nn.Sequential(generator, critic), torch.randn(64, 64), torch.ones(64, 1), loss, optimizer)


@sound
def half_of_the_units_pruned():
    case = trained(on_digits(mlp(2, nn.ReLU)))
    prune.ln_structured(case.model[0], "weight", 0.5, 2, 0)
    return case


@sound
def sigmoid_before_noisy_targets_that_overshoot():
    targets = torch.rand(64, 10) + 0.2 * torch.randn(64, 10)
    return Case(nn.Sequential(mlp(1, nn.ReLU), nn.Sigmoid()), torch.randn(64, 64), targets, F.mse_loss)


@sound
def hinge_over_the_pairs_that_a_mask_picks():
    def loss(scores, targets):
        return torch.where(targets[:, None] > targets, (targets - scores).relu(), 0.0).mean()

    model = nn.Sequential(dense(), nn.ReLU(), nn.Linear(64, 1))
    return Case(model, torch.randn(64, 64), torch.randn(64), loss)


@sound
def coupling_flow_whose_last_weights_alone_are_zero():
    def likelihood(steps, x):
        volume = 0
        for step in steps:
            kept, moved = x.chunk(2, 1)
            scale, shift = step(kept).tanh().chunk(2, 1)
            x, volume = torch.cat([moved * scale.exp() + shift, kept], 1), volume + scale
        return (x.square().sum(1, keepdim=True) / 2 - volume).mean()

    steps = nn.ModuleList(nn.Sequential(nn.Linear(1, 64), nn.ReLU(), nn.Linear(64, 2)) for _ in range(6))
    for step in steps:
        nn.init.zeros_(step[2].weight)
    return Case(steps, torch.randn(128, 2), step=likelihood)
