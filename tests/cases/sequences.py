"""Mistakes in attention, next-token training, fine-tuning and losses, and sound models that resemble them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pydoc_data.topics import topics

import torch
import torch.nn.functional as F
import transformers
from population import digits
from torch import Tensor, nn

from cases.case import Case, Collection, Net, dense, head, mlp, on_digits

MISTAKES, SOUND = Collection(), Collection()
expect, sound = MISTAKES.expect, SOUND.expect()

ROWS, LENGTH = 16, 32
VOCABULARY, BLANK, UNSCORED = 128, 1, -100


@cache
def corpus() -> Tensor:
    """Python's reference manual, one ASCII character to a token."""
    words = " ".join(topics[name] for name in sorted(topics)).split()
    return torch.tensor(list(" ".join(words).encode("ascii", "ignore")))


def text(length: int = LENGTH) -> Tensor:
    starts = torch.randint(len(corpus()) - length, (ROWS, 1))
    return corpus()[starts + torch.arange(length)]


def token_loss(logits: Tensor, targets: Tensor) -> Tensor:
    return F.cross_entropy(logits.flatten(0, 1), targets.flatten())


def with_adam(case: Case, rate: float = 1e-3) -> Case:
    case.optimizer = torch.optim.Adam([p for p in case.model.parameters() if p.requires_grad], lr=rate)
    return case


def on_next_token(model: nn.Module) -> Case:
    tokens = text(LENGTH + 1)
    return with_adam(Case(model, tokens[:, :-1], tokens[:, 1:], token_loss))


def on_blanks(model: nn.Module) -> Case:
    tokens = text()
    hidden = torch.rand(tokens.shape) < 0.15
    targets = tokens.masked_fill(~hidden, UNSCORED)
    return with_adam(Case(model, tokens.masked_fill(hidden, BLANK), targets, token_loss))


def on_word_ends(model: nn.Module) -> Case:
    """Tags each character by whether a space follows it, and whether one precedes it."""
    tokens = text(LENGTH + 2)
    space = (tokens == ord(" ")).long()
    return with_adam(Case(model, tokens[:, 1:-1], 2 * space[:, 2:] + space[:, :-2], token_loss))


def fit(model: nn.Module, steps: int = 300) -> nn.Module:
    """A brief training on the digits, to stand for a downloaded checkpoint."""
    x, y, _, _ = digits()
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    for rows in torch.randint(len(x), (steps, 64)):
        F.cross_entropy(model(x[rows]), y[rows]).backward()
        optimizer.step()
        optimizer.zero_grad()
    return model


# One small GPT


def earlier(query: Tensor, key: Tensor) -> Tensor:
    return key <= query


def everywhere(query: Tensor, key: Tensor) -> Tensor:
    return (key >= 0) & (query >= 0)


def feed_forward(width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width))


@dataclass(frozen=True)
class Design:
    """The defaults are sound. `gain` gives the blocks' weights std `gain / sqrt(fan_in)` in place of 0.02."""

    depth: int = 2
    width: int = 64
    heads: int = 4
    outputs: int = VOCABULARY
    gain: float | None = None
    sees: Callable[[Tensor, Tensor], Tensor] = earlier
    softmax_axis: int = -1
    score_power: float = -0.5
    qk_norm: bool = False
    post_norm: bool = False
    layer_scale: float | None = None
    shared: bool = False
    mlp: Callable[[int], nn.Module] = feed_forward


class Attention(nn.Module):
    def __init__(self, design: Design) -> None:
        super().__init__()
        self.design = design
        self.query, self.key, self.value, self.out = (nn.Linear(design.width, design.width) for _ in range(4))
        norm = nn.RMSNorm if design.qk_norm else nn.Identity
        self.query_norm, self.key_norm = (norm(design.width // design.heads) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        design, steps = self.design, torch.arange(x.shape[1])
        q, k, v = (
            layer(x).unflatten(-1, (design.heads, -1)).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        scores = self.query_norm(q) @ self.key_norm(k).transpose(-1, -2) * q.shape[-1] ** design.score_power
        scores = scores.masked_fill(~design.sees(steps[:, None], steps), -torch.inf)
        return self.out((scores.softmax(design.softmax_axis) @ v).transpose(1, 2).flatten(2))


class Block(nn.Module):
    def __init__(self, design: Design) -> None:
        super().__init__()
        self.post_norm = design.post_norm
        self.norm1, self.attention = nn.LayerNorm(design.width), Attention(design)
        self.norm2, self.mlp = nn.LayerNorm(design.width), design.mlp(design.width)
        self.scales = design.layer_scale and nn.Parameter(torch.full((2, design.width), design.layer_scale))

    def forward(self, x: Tensor) -> Tensor:
        for index, (norm, branch) in enumerate([(self.norm1, self.attention), (self.norm2, self.mlp)]):
            if self.post_norm:
                x = norm(x + branch(x))
            elif self.scales is None:
                x = x + branch(norm(x))
            else:
                x = x + self.scales[index] * branch(norm(x))
        return x


class GPT(nn.Module):
    def __init__(self, **options) -> None:
        super().__init__()
        self.design = design = Design(**options)
        self.embed = nn.Embedding(VOCABULARY, design.width)
        self.position = nn.Embedding(LENGTH, design.width)
        self.blocks = nn.ModuleList(Block(design) for _ in range(1 if design.shared else design.depth))
        self.norm = nn.Identity() if design.post_norm else nn.LayerNorm(design.width)
        self.head = nn.Linear(design.width, design.outputs)
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                scaled = design.gain and layer is not self.head
                nn.init.normal_(layer.weight, std=design.gain / layer.in_features**0.5 if scaled else 0.02)
                nn.init.zeros_(layer.bias)
            elif isinstance(layer, nn.Embedding):
                nn.init.normal_(layer.weight, std=0.7 if design.gain else 0.02)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.embed(tokens) + self.position(torch.arange(tokens.shape[1]))
        for index in range(self.design.depth):
            x = self.blocks[index % len(self.blocks)](x)
        return self.head(self.norm(x))


def gpt2() -> nn.Module:
    sizes = {
        "n_layer": 2,
        "n_embd": 64,
        "n_head": 4,
        "n_positions": LENGTH,
        "bos_token_id": 0,
        "eos_token_id": 0,
    }
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=VOCABULARY, **sizes))


def causal_convolutions(norm: Callable[[], nn.Module]) -> nn.Module:
    def block(dilation):
        convolution = nn.Conv1d(64, 64, 3, dilation=dilation)
        branch = nn.Sequential(nn.ConstantPad1d((2 * dilation, 0), 0.0), convolution, norm(), nn.GELU())
        return Net(lambda net, x: x + net.branch(x), branch=branch)

    forward = lambda net, x: net.out(net.blocks(net.embed(x).transpose(1, 2)).transpose(1, 2))
    blocks = nn.Sequential(block(1), block(2), block(4))
    return Net(forward, embed=nn.Embedding(VOCABULARY, 64), blocks=blocks, out=nn.Linear(64, VOCABULARY))


def bidirectional_lstm(outputs: int) -> nn.Module:
    forward = lambda net, x: net.out(net.lstm(net.embed(x))[0])
    lstm = nn.LSTM(32, 48, batch_first=True, bidirectional=True)
    return Net(forward, embed=nn.Embedding(VOCABULARY, 32), lstm=lstm, out=nn.Linear(96, outputs))


def encoder_layers() -> nn.Module:
    forward = lambda net, x: net.out(net.encoder(net.embed(x) + net.position))
    layer = nn.TransformerEncoderLayer(64, 4, 128, batch_first=True, norm_first=True)
    return Net(
        forward,
        embed=nn.Embedding(VOCABULARY, 64),
        position=nn.Parameter(torch.randn(LENGTH, 64)),
        encoder=nn.TransformerEncoder(layer, 2, nn.LayerNorm(64), enable_nested_tensor=False),
        out=nn.Linear(64, VOCABULARY),
    )


def adapted_checkpoint() -> nn.Sequential:
    """A trained, frozen classifier with a trainable low-rank adapter beside each hidden layer."""

    def adapted(base):
        forward = lambda net, x: net.base(x) + net.up(net.down(x))
        up = nn.Linear(2, 64, bias=False)
        nn.init.zeros_(up.weight)
        return Net(forward, base=base, down=nn.Linear(64, 2, bias=False), up=up)

    model = nn.Sequential(
        nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.LayerNorm(64), head()
    )
    fit(model).requires_grad_(False)
    model[0], model[2] = adapted(model[0]), adapted(model[2])
    return model


def regression(shape: tuple[int, ...], mean: float = 0.0, std: float = 1.0) -> Case:
    case = on_digits(nn.Sequential(dense(), nn.ReLU(), nn.Linear(64, 1)), 8 * ROWS)
    case.targets, case.loss = (mean + std * (case.targets - 4.5) / 2.9).reshape(shape), F.mse_loss
    return with_adam(case)


def ink(brightest: float) -> Case:
    """A decoder that draws each digit from its upper half, with targets from 0 to `brightest`."""
    case = on_digits(nn.Sequential(dense(32), nn.ReLU(), nn.Linear(64, 64)), 8 * ROWS)
    case.inputs, case.targets = case.inputs[:, :32], brightest * (case.inputs.clamp(-1, 1) + 1) / 2
    case.loss = F.binary_cross_entropy_with_logits
    return with_adam(case)


# Mistakes: the future


@expect("future-leak")
def no_causal_mask():
    return on_next_token(GPT(sees=everywhere))


@expect("future-leak")
def causal_mask_the_wrong_way_round():
    return on_next_token(GPT(sees=lambda query, key: key >= query))


@expect("future-leak")
def encoder_layers_called_without_a_mask():
    return on_next_token(encoder_layers())


@expect("future-leak")
def bidirectional_lstm_for_the_next_token():
    return on_next_token(bidirectional_lstm(VOCABULARY))


@expect("future-leak", "norm-axis")
def norm_across_time_between_causal_convolutions():
    return on_next_token(causal_convolutions(lambda: nn.GroupNorm(32, 64)))


@expect("label-shift")
def labels_not_shifted():
    tokens = text()
    return with_adam(Case(GPT(), tokens, tokens.clone(), token_loss))


@expect("label-shift")
def shifted_labels_for_a_model_that_shifts_them():
    tokens = text(LENGTH + 1)
    return with_adam(Case(gpt2(), {"input_ids": tokens[:, :-1], "labels": tokens[:, 1:].contiguous()}))


# Mistakes: attention and depth


@expect("attention-axis", "future-leak")
def softmax_over_the_queries():
    """Each key's weights are shared out among the later queries, so the future leaks as well."""
    return on_next_token(GPT(softmax_axis=-2))


@expect("attention-axis")
def softmax_over_the_heads():
    return on_word_ends(GPT(sees=everywhere, softmax_axis=1, outputs=4))


@expect("attention-saturated")
def unscaled_scores_in_a_large_head():
    return on_next_token(GPT(width=128, heads=1, gain=1.0, score_power=0.0))


@expect("attention-saturated")
def scores_multiplied_by_the_root_of_the_head_size():
    return on_next_token(GPT(heads=2, gain=1.0, score_power=0.5))


@expect("norm-scale", where="blocks.0.norm1")
def norm_scales_initialised_like_weights():
    model = GPT()
    for name, parameter in model.named_parameters():
        if name.endswith("weight"):
            nn.init.normal_(parameter, std=0.02)
    return on_next_token(model)


@expect("collapsed-signal", "vanishing-signal", "vanishing-gradient")
def deep_post_norm_stack():
    model = GPT(depth=20, width=32, gain=2**0.5, post_norm=True, sees=everywhere, outputs=10)
    model.embed = dense(8, 32)
    forward = lambda net, x: net.gpt(x).mean(1)
    return with_adam(on_digits(Net(forward, gpt=model), 8 * ROWS, (8, 8)), 3e-3)


# Mistakes: fine-tuning and losses


@expect("frozen-random", where="5")
def fresh_head_frozen_with_the_trunk():
    model = adapted_checkpoint()
    model[5] = dense(64, 10, std=0.02).requires_grad_(False)
    return with_adam(on_digits(model, 8 * ROWS))


@expect("loss-broadcast")
def column_of_outputs_against_flat_targets():
    return regression((-1,))


@expect("target-scale")
def prices_in_the_hundreds_of_thousands():
    return regression((-1, 1), mean=350_000, std=120_000)


@expect("target-range")
def pixel_targets_up_to_255():
    return ink(255.0)


@expect("double-softmax")
def hand_written_softmax_before_cross_entropy():
    def forward(net, x):
        logits = net.gpt(x)
        odds = (logits - logits.amax(-1, keepdim=True)).exp()
        return odds / odds.sum(-1, keepdim=True)

    return on_next_token(Net(forward, gpt=GPT()))


@expect("double-softmax")
def sigmoid_before_a_loss_on_logits():
    case = ink(1.0)
    case.model.append(nn.Sigmoid())
    return case


# Sound: what may be seen, and what the targets are


@sound
def plain_gpt():
    return on_next_token(GPT())


@sound
def masked_language_model():
    return on_blanks(encoder_layers())


@sound
def tagging_with_a_bidirectional_lstm():
    return on_word_ends(bidirectional_lstm(4))


@sound
def denoising_where_most_targets_equal_the_inputs():
    clean = text()
    noisy = torch.where(torch.rand(clean.shape) < 0.1, torch.randint_like(clean, VOCABULARY), clean)
    return with_adam(Case(GPT(sees=everywhere), noisy, clean, token_loss))


@sound
def autoencoder_of_tokens_through_a_bottleneck():
    encode = nn.Embedding(VOCABULARY, 16), nn.Flatten(), nn.Linear(8 * 16, 24)
    decode = dense(24, 128), nn.GELU(), nn.Unflatten(1, (8, 16)), nn.Linear(16, VOCABULARY)
    tokens = text(8)
    return with_adam(Case(nn.Sequential(*encode, *decode), tokens, tokens, token_loss))


@sound
def encoder_decoder_that_copies_its_source():
    """The decoder's next token is in the source, where it may be read."""
    config = transformers.BartConfig(
        vocab_size=VOCABULARY,
        **{"d_model": 64, "encoder_ffn_dim": 128, "decoder_ffn_dim": 128, "max_position_embeddings": LENGTH},
        **{
            "encoder_layers": 2,
            "decoder_layers": 2,
            "encoder_attention_heads": 4,
            "decoder_attention_heads": 4,
        },
    )
    tokens = text()
    model = transformers.BartForConditionalGeneration(config)
    return with_adam(Case(model, {"input_ids": tokens, "labels": tokens.clone()}))


@sound
def prefix_language_model():
    """The first twelve tokens see each other, and no prediction of one of them is scored."""
    case = on_next_token(GPT(sees=lambda query, key: (key <= query) | (key < 12)))
    case.targets = case.targets.masked_fill(torch.arange(LENGTH) < 11, UNSCORED)
    return case


@sound
def sliding_window_of_three():
    return on_next_token(GPT(sees=lambda query, key: (key <= query) & (key > query - 3)))


# Sound: attention and small scales


@sound
def slot_attention():
    """The slots compete for each row, and then take a weighted mean of the rows."""

    def forward(net, x):
        rows = net.norm(net.embed(x) + net.position)
        keys, values, slots = net.key(rows), net.value(rows), net.slots.expand(len(x), -1, -1)
        for _ in range(2):
            claims = (net.query(net.slot_norm(slots)) @ keys.transpose(1, 2) / 32**0.5).softmax(1)
            slots = slots + (claims / claims.sum(2, keepdim=True)) @ values
        return net.out(slots.flatten(1))

    layers = {name: nn.Linear(32, 32, bias=False) for name in ("query", "key", "value")}
    learnt = {"position": nn.Parameter(torch.randn(8, 32)), "slots": nn.Parameter(torch.randn(4, 32))}
    norms = {"norm": nn.LayerNorm(32), "slot_norm": nn.LayerNorm(32)}
    model = Net(forward, embed=dense(8, 32), **layers, **learnt, **norms, out=head(128))
    return with_adam(on_digits(model, 8 * ROWS, (8, 8)))


@sound
def unscaled_scores_with_smaller_query_weights():
    """As in T5, the division by the root of the head size is folded into the initialisation."""
    model = GPT(width=128, heads=1, gain=1.0, score_power=0.0)
    for block in model.blocks:
        nn.init.normal_(block.attention.query.weight, std=1 / 128)
    return on_next_token(model)


@sound
def large_query_and_key_weights_under_qk_norm():
    model = GPT(heads=2, qk_norm=True)
    for block in model.blocks:
        for layer in (block.attention.query, block.attention.key):
            nn.init.normal_(layer.weight, std=0.4)
    return on_next_token(model)


@sound
def layer_scale():
    return on_next_token(GPT(depth=4, layer_scale=1e-5))


@sound
def zero_gamma_over_channels_between_causal_convolutions():
    def norm():
        inner = nn.LayerNorm(64)
        nn.init.zeros_(inner.weight)
        return Net(lambda net, x: net.inner(x.transpose(1, 2)).transpose(1, 2), inner=inner)

    return on_next_token(causal_convolutions(norm))


@sound
def one_block_applied_six_times():
    return on_next_token(GPT(depth=6, shared=True))


# Sound: parts that do not learn, and losses


@sound
def mixture_with_idle_experts():
    """Each token goes to one of 32 experts, so a batch this small leaves some without work."""

    def forward(net, x):
        weight, chosen = net.router(x).softmax(-1).max(-1)
        out = torch.zeros_like(x)
        for index in chosen.unique().tolist():
            out[chosen == index] = net.experts[index](x[chosen == index])
        return weight[..., None] * out

    def mixture(width):
        experts = nn.ModuleList(feed_forward(width) for _ in range(32))
        return Net(forward, router=nn.Linear(width, 32), experts=experts)

    tokens = text(9)[: ROWS // 2]
    return with_adam(Case(GPT(width=32, mlp=mixture), tokens[:, :-1], tokens[:, 1:], token_loss))


@sound
def pooler_computed_and_thrown_away():
    sizes = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 128}
    bert = transformers.BertModel(transformers.BertConfig(vocab_size=VOCABULARY, **sizes))
    forward = lambda net, x: net.out(net.bert(x).last_hidden_state.mean(1))
    tokens = text()
    targets = ((tokens == ord("e")).sum(1) > 2).long()
    return with_adam(Case(Net(forward, bert=bert, out=nn.Linear(64, 2)), tokens, targets, F.cross_entropy))


@sound
def frozen_random_features_under_a_trained_head():
    features = nn.Sequential(dense(64, 256), nn.ReLU()).requires_grad_(False)
    return with_adam(on_digits(nn.Sequential(features, head(256)), 8 * ROWS))


@sound
def adapters_under_the_checkpoints_own_frozen_head():
    case = on_digits(adapted_checkpoint(), 8 * ROWS)
    case.inputs += 0.7 * torch.randn_like(case.inputs)
    return with_adam(case)


@sound
def soft_targets_between_zero_and_one():
    return ink(1.0)


@sound
def pairwise_distances_by_broadcasting():
    def contrastive(points, labels):
        squared = (points[:, None] - points).square().mean(-1)
        return torch.where(labels[:, None] == labels, squared, F.relu(1 - squared)).mean()

    case = on_digits(mlp(2, nn.ReLU), 8 * ROWS)
    case.loss = contrastive
    return with_adam(case)
