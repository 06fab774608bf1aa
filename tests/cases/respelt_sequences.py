"""The mistakes of `sequences` in other spellings, and further sound designs that resemble them."""

import torch
import torch.nn.functional as F
import transformers
from torch import nn

from cases.case import Case, Collection, Net, dense, head, on_digits
from cases.sequences import GPT, LENGTH, VOCABULARY, fit, gpt2, on_next_token, on_word_ends, text, with_adam

MISTAKES, SOUND = Collection(), Collection()
expect, sound = MISTAKES.expect, SOUND.expect()
EARLIER = torch.ones(LENGTH, LENGTH, dtype=torch.bool).tril()


def attending(attend, outputs=VOCABULARY, std=0.125):
    """One block of four heads. `attend` takes queries, keys and values of shape (batch, head, time, size)."""

    def forward(net, tokens):
        x = net.embed(tokens)
        mixed = attend(*net.qkv(x).unflatten(-1, (3, 4, 16)).permute(2, 0, 3, 1, 4))
        return net.out(net.norm(x + mixed.transpose(1, 2).flatten(2)))

    parts = {"embed": nn.Embedding(VOCABULARY, 64), "qkv": dense(64, 192, std), "norm": nn.LayerNorm(64)}
    return Net(forward, **parts, out=nn.Linear(64, outputs))


def mixing(mix, **parts):
    forward = lambda net, tokens: net.out(net.mix(net, net.embed(tokens)))
    return Net(forward, embed=nn.Embedding(VOCABULARY, 32), mix=mix, **parts, out=nn.Linear(32, VOCABULARY))


def by_einsum(axis=-1, scale=0.25, mask=None):
    def attend(q, k, v):
        scores = torch.einsum("bhid,bhjd->bhij", q, k) * scale
        scores = scores if mask is None else scores + torch.where(mask, 0.0, -1e9)
        return torch.einsum("...ij,...jd->...id", F.dropout(scores.softmax(axis), 0.0), v)

    return attend


def time_first(shift):
    """PyTorch's own language model example: tokens as (time, batch), and flat targets."""
    tokens = text(LENGTH + 2).T
    model = mixing(lambda net, x: net.lstm(x)[0], lstm=nn.LSTM(32, 32))
    loss = lambda scores, targets: F.nll_loss(scores.view(-1, VOCABULARY).log_softmax(1), targets)
    return with_adam(Case(model, tokens[:LENGTH], tokens[shift : LENGTH + shift].flatten(), loss))


def shifting_in_the_loss(model, tokens=None):
    def loss(scores, tokens):
        return -scores[:, :-1].log_softmax(-1).gather(-1, tokens[:, 1:, None]).mean()

    tokens = text() if tokens is None else tokens
    return with_adam(Case(model, tokens, tokens.clone(), loss))


def translating(shift, source=None):
    def forward(net, source, target):
        mask = nn.Transformer.generate_square_subsequent_mask(LENGTH)
        return net.out(net.core(net.embed(source), net.embed(target), tgt_mask=mask)).transpose(1, 2)

    model = Net(None, embed=nn.Embedding(VOCABULARY, 32), out=nn.Linear(32, VOCABULARY))
    model.core = nn.Transformer(32, 4, 1, 1, 64, batch_first=True)
    model.forward = forward.__get__(model)
    tokens = text(LENGTH + 1)
    return with_adam(
        Case(model, (text(20), tokens[:, :-1]), tokens[:, shift : LENGTH + shift], F.cross_entropy)
    )


def scoring_the_answer(model):
    tokens = text(LENGTH + 1)
    targets = tokens[:, 1:].masked_fill(torch.arange(LENGTH) < torch.randint(4, 12, (16, 1)), -1)
    return with_adam(Case(model, tokens[:, :-1], targets, lambda s, t: F.cross_entropy(s[t >= 0], t[t >= 0])))


def pooling(axis):
    def forward(net, x):
        rows = net.read(x).tanh()
        return net.out((net.score(rows).softmax(axis) * rows).sum(1))

    return on_digits(Net(forward, read=dense(8), score=nn.Linear(64, 1), out=head()), shape=(8, 8))


def under_noam(factor, scale):
    case = with_adam(on_next_token(GPT()), factor)
    noam = lambda step: scale * min((step + 1) ** -0.5, (step + 1) * 400**-1.5)
    case.model.scheduler = torch.optim.lr_scheduler.LambdaLR(case.optimizer, noam)
    return case


def checkpoint():
    return fit(nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), head()))


@expect("future-leak")
def fused_attention_without_is_causal():
    return on_next_token(attending(F.scaled_dot_product_attention))


@expect("future-leak")
def mask_with_its_diagonal_one_too_high():
    mask = torch.ones_like(EARLIER).tril(1)
    return on_next_token(attending(lambda q, k, v: F.scaled_dot_product_attention(q, k, v, mask)))


@expect("future-leak")
def mask_of_ones_and_zeros_that_is_added():
    return on_next_token(attending(lambda q, k, v: F.scaled_dot_product_attention(q, k, v, EARLIER.float())))


@expect("future-leak", where="conv")
def convolution_padded_on_both_sides():
    return on_next_token(
        mixing(lambda net, x: net.conv(x.mT).mT.relu(), conv=nn.Conv1d(32, 32, 3, padding=1))
    )


@expect("future-leak")
def mean_over_the_whole_row():
    return shifting_in_the_loss(mixing(lambda net, x: x + x.mean(1, keepdim=True)))


@expect("future-leak")
def encoder_given_a_next_token_head():
    sizes = {"hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 4, "intermediate_size": 64}
    model = transformers.BertLMHeadModel(transformers.BertConfig(vocab_size=VOCABULARY, **sizes))
    return with_adam(Case(model, dict.fromkeys(("input_ids", "labels"), text())))


@expect("future-leak")
def no_mask_behind_a_zero_head():
    model = attending(F.scaled_dot_product_attention)
    nn.init.zeros_(model.out.weight)
    return on_next_token(model)


@expect("future-leak")
def mean_over_the_row_behind_layer_scale():
    gate = nn.Parameter(torch.full((32,), 1e-6))
    return on_next_token(mixing(lambda net, x: x + net.gate * x.mean(1, keepdim=True), gate=gate))


@expect("future-leak")
def no_mask_where_the_loss_picks_its_positions():
    return scoring_the_answer(attending(F.scaled_dot_product_attention))


@expect("label-shift")
def unshifted_targets_as_smoothed_probabilities():
    tokens = text()
    targets = 0.9 * F.one_hot(tokens, VOCABULARY) + 0.1 / VOCABULARY
    return with_adam(Case(GPT(), tokens, targets.mT, lambda scores, t: F.cross_entropy(scores.mT, t)))


@expect("attention-axis")
def pooling_with_a_softmax_over_its_one_score():
    return pooling(axis=-1)


@expect("label-shift")
def unshifted_targets_with_time_first():
    return time_first(0)


@expect("label-shift")
def decoder_given_its_own_targets():
    return translating(0)


@expect("label-shift")
def shifted_in_the_data_and_in_the_loss():
    tokens = text(LENGTH + 1)
    case = shifting_in_the_loss(GPT(), tokens[:, :-1])
    case.targets = tokens[:, 1:]
    return case


@expect("label-shift")
def inputs_and_targets_swapped():
    case = on_next_token(GPT())
    case.inputs, case.targets = case.targets, case.inputs
    return case


@expect("attention-axis")
def einsum_with_a_softmax_over_the_queries():
    return on_word_ends(attending(by_einsum(axis=2), 4))


@expect("attention-axis")
def heads_in_the_batch_and_a_softmax_over_axis_one():
    def attend(q, k, v):
        weights = torch.bmm(q.flatten(0, 1), k.flatten(0, 1).mT).div(4).softmax(1)
        return torch.bmm(weights, v.flatten(0, 1)).view_as(v)

    return on_word_ends(attending(attend, 4, std=0.02))


@expect("attention-saturated")
def fused_attention_with_the_scale_inverted():
    return on_next_token(
        attending(lambda *qkv: F.scaled_dot_product_attention(*qkv, is_causal=True, scale=4.0))
    )


@expect("attention-saturated")
def multihead_attention_with_weights_of_std_one():
    attention = nn.MultiheadAttention(32, 4, batch_first=True)
    nn.init.normal_(attention.in_proj_weight)
    mix = lambda net, x: net.norm(x + net.attention(x, x, x, attn_mask=~EARLIER)[0])
    return on_next_token(mixing(mix, attention=attention, norm=nn.LayerNorm(32)))


@expect("attention-saturated")
def large_scores_under_a_hand_written_softmax():
    def attend(q, k, v):
        scores = (q @ k.mT * 4).masked_fill(~EARLIER, -torch.inf)
        odds = (scores - scores.amax(-1, keepdim=True)).exp()
        return odds / odds.sum(-1, keepdim=True) @ v

    return on_next_token(attending(attend))


@expect("norm-scale", where="1")
def batch_norm_scales_drawn_round_zero():
    model = nn.Sequential(*(p for _ in range(3) for p in (dense(), nn.BatchNorm1d(64), nn.ReLU())), head())
    for norm in model[1::3]:
        nn.init.normal_(norm.weight, 0.0, 0.02)
    return on_digits(model)


@expect("norm-scale")
def hand_written_norm_whose_scale_starts_small():
    normalise = lambda net, x: net.scale * (x * x.square().mean(-1, keepdim=True).add(1e-6).rsqrt())
    norm = Net(normalise, scale=nn.Parameter(torch.full((64,), 0.01)))
    return on_digits(nn.Sequential(dense(), nn.GELU(), norm, head()))


@expect("frozen-random", where="4")
def head_replaced_before_everything_but_the_biases_is_frozen():
    model = checkpoint()
    model[4] = head()
    model.requires_grad_(False)[0].bias.requires_grad_()
    return with_adam(on_digits(model))


@expect("update-size")
def adam_at_a_rate_of_one_half():
    return with_adam(on_digits(nn.Sequential(dense(), nn.ReLU(), dense(), nn.ReLU(), head())), 0.5)


@expect("update-size")
def warm_up_that_heads_for_a_rate_that_diverges():
    case = on_next_token(GPT())
    case.optimizer = torch.optim.SGD(case.model.parameters(), 30.0, momentum=0.9)
    torch.optim.lr_scheduler.LambdaLR(case.optimizer, lambda step: step / 1000)
    return case


@expect("update-size")
def noam_schedule_without_its_width():
    return under_noam(20.0, 1.0)


@expect("update-size")
def fine_tuning_rate_for_a_fresh_network():
    return with_adam(on_digits(nn.Sequential(nn.Linear(64, 64), nn.ReLU(), head())), 1e-6)


@expect("saturated-units", where="lstm")
def recurrent_weights_of_std_one():
    lstm = nn.LSTM(32, 32, batch_first=True)
    for parameter in lstm.parameters():
        nn.init.normal_(parameter)
    return on_next_token(mixing(lambda net, x: net.lstm(x)[0], lstm=lstm))


@expect("dropout-rate", where="2")
def twelve_dropouts_of_one_half():
    case = on_digits(
        nn.Sequential(*(p for _ in range(12) for p in (dense(), nn.ReLU(), nn.Dropout())), head())
    )
    case.optimizer = torch.optim.SGD(case.model.parameters(), 0.01, momentum=0.9)
    return case


@sound
def causal_einsum_with_an_added_mask():
    return shifting_in_the_loss(attending(by_einsum(mask=EARLIER)))


@sound
def one_sharp_attention_beside_two_usual_ones():
    parts = [by_einsum(scale=scale, mask=EARLIER) for scale in (0.25, 0.25, 3.0)]
    return shifting_in_the_loss(attending(lambda *qkv: sum(part(*qkv) for part in parts)))


@sound
def model_that_shifts_its_own_embeddings():
    model = mixing(lambda net, x: net.conv(F.pad(x.mT, (3, -1))).mT.relu(), conv=nn.Conv1d(32, 32, 3))
    case = on_next_token(model)
    case.targets = case.inputs.clone()
    return case


@sound
def causal_model_whose_loss_picks_its_positions():
    return scoring_the_answer(GPT())


@sound
def pooling_with_a_softmax_over_the_rows():
    return pooling(axis=1)


@sound
def softmax_over_one_score_in_a_residual_branch():
    def forward(net, x):
        rows = net.read(x).tanh()
        return net.out((rows + 0.1 * net.mix(net.score(rows).softmax(-1) * rows)).flatten(1))

    parts = {"read": dense(8), "score": nn.Linear(64, 1), "mix": dense(), "out": head(512)}
    return on_digits(Net(forward, **parts), shape=(8, 8))


@sound
def noam_schedule_on_a_rate_of_one():
    return under_noam(1.0, 0.05)


@sound
def adadelta_at_its_rate_of_one():
    case = on_digits(nn.Sequential(dense(), nn.ReLU(), dense(), nn.ReLU(), head()))
    case.optimizer = torch.optim.Adadelta(case.model.parameters())
    return case


@sound
def language_model_with_time_first():
    return time_first(1)


@sound
def translation_with_shifted_targets():
    return translating(1)


@sound
def rows_padded_on_the_left_with_a_prompt_that_is_not_scored():
    tokens, kept = text(), torch.arange(LENGTH) >= torch.randint(8, (16, 1))
    labels = tokens.masked_fill(torch.arange(LENGTH) < 20, -100)
    return with_adam(Case(gpt2(), {"input_ids": tokens * kept, "attention_mask": kept, "labels": labels}))


@sound
def heads_for_the_next_token_and_the_one_after():
    tokens = text(LENGTH + 2)
    loss = lambda scores, t: sum(
        F.cross_entropy(s.mT, t[:, i : i + LENGTH]) for i, s in enumerate(scores.chunk(2, -1))
    )
    return with_adam(Case(GPT(outputs=2 * VOCABULARY), tokens[:, :LENGTH], tokens[:, 1:], loss))


@sound
def autoencoder_of_tokens_with_time_first():
    case = time_first(0)
    case.model.mix = lambda net, x: net.lstm(net.lstm(x)[0][-1].expand_as(x))[0]
    return case


@sound
def queries_that_share_their_keys_in_groups():
    attend = lambda q, k, v: F.scaled_dot_product_attention(
        q, k[:, :2], v[:, :2], is_causal=True, enable_gqa=True
    )
    return on_next_token(attending(attend))


@sound
def scores_transposed_with_a_softmax_over_axis_two():
    return on_word_ends(attending(lambda q, k, v: (v.mT @ (k @ q.mT / 4).softmax(2)).mT, 4))


@sound
def linear_attention_with_a_softmax_on_each_factor():
    return on_word_ends(attending(lambda q, k, v: q.softmax(-1) @ (k.softmax(-2).mT @ v), 4))


@sound
def steep_linear_biases_by_distance():
    distance = torch.arange(LENGTH) - torch.arange(LENGTH)[:, None]
    bias = (distance * 0.5).masked_fill(~EARLIER, -torch.inf)
    return on_next_token(attending(lambda q, k, v: F.scaled_dot_product_attention(q, k, v, bias)))


@sound
def norm_that_multiplies_by_one_plus_its_parameter():
    norm = Net(lambda net, x: F.rms_norm(x, (64,), 1 + net.offset), offset=nn.Parameter(torch.zeros(64)))
    return on_digits(nn.Sequential(dense(), nn.GELU(), norm, head()))


@sound
def new_head_on_a_frozen_checkpoint():
    model = checkpoint().requires_grad_(False)
    model[4] = head()
    return with_adam(on_digits(model))


@sound
def frozen_checkpoint_on_scrambled_inputs_with_a_learnt_front():
    model = nn.Sequential(nn.Linear(64, 64), checkpoint().requires_grad_(False))
    return with_adam(on_digits(model))
