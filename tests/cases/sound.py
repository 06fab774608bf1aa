"""Sound models, many of which look wrong to a naive checker. None may get a warning or an error."""

import torch
import torch.nn.functional as F
import transformers
from torch import nn
from torch.utils.checkpoint import checkpoint

from cases.case import Case, Collection, Net, dense, head, mlp, on_digits, on_images, on_tokens, pooled_head

CASES = Collection()
sound = CASES.expect()


@sound
def relu_with_he():
    return on_digits(mlp(10, nn.ReLU))


@sound
def tanh_with_xavier():
    return on_digits(mlp(10, nn.Tanh, std=64**-0.5))


@sound
def shallow_with_default_init():
    return on_digits(nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Dropout(0.5), head(128)))


@sound
def logistic_regression_from_zero():
    return on_digits(dense(64, 10, std=0.0))


@sound
def zero_output_layer():
    return on_digits(nn.Sequential(dense(), nn.ReLU(), dense(), nn.ReLU(), dense(64, 10, std=0.0)))


@sound
def large_weights_before_batchnorm():
    def block():
        return dense(std=0.25), nn.BatchNorm1d(64), nn.ReLU()

    return on_digits(nn.Sequential(*(part for _ in range(8) for part in block()), head()))


@sound
def residual_blocks_with_zero_gamma():
    def unit(fan_in):
        return nn.Conv2d(fan_in, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16)

    def block():
        branch = nn.Sequential(*unit(16), nn.ReLU(inplace=True), *unit(16))
        nn.init.zeros_(branch[-1].weight)
        return Net(lambda net, x: F.relu(x + net.branch(x)), branch=branch)

    return on_images(nn.Sequential(*unit(1), nn.ReLU(), block(), block(), block(), pooled_head(16)))


@sound
def adapter_with_one_zero_factor():
    forward = lambda net, x: net.out(F.relu(net.base(x) + net.up(net.down(x))))
    base = dense().requires_grad_(False)
    return on_digits(Net(forward, base=base, down=dense(64, 4), up=dense(4, 64, 0.0), out=head()))


@sound
def residual_gates_at_zero():
    def block():
        forward = lambda net, x: x + net.gate * F.relu(net.layer(x))
        return Net(forward, layer=dense(), gate=nn.Parameter(torch.zeros(())))

    return on_digits(nn.Sequential(*(block() for _ in range(24)), head()))


@sound
def frozen_trunk():
    return on_digits(nn.Sequential(mlp(3, nn.ReLU)[:-1].requires_grad_(False), head()))


@sound
def sine_network():
    def forward(net, x):
        for layer in net.hidden:
            x = torch.sin(30 * layer(x))
        return net.out(x)

    hidden = nn.ModuleList([nn.Linear(2, 64), nn.Linear(64, 64), nn.Linear(64, 64)])
    nn.init.uniform_(hidden[0].weight, -0.5, 0.5)
    for layer in hidden[1:]:
        nn.init.uniform_(layer.weight, -((6 / 64) ** 0.5) / 30, (6 / 64) ** 0.5 / 30)
    points = torch.rand(256, 2) * 2 - 1
    model = Net(forward, hidden=hidden, out=nn.Linear(64, 1))
    return Case(model, points, points.prod(1, keepdim=True), F.mse_loss)


@sound
def layernorm_last_and_no_loss_given():
    """The plain sum of a layer norm's output is constant, so it cannot stand in for the loss."""
    model = nn.Sequential(dense(), nn.GELU(), dense(), nn.LayerNorm(64))
    return Case(model, torch.randn(64, 64))


@sound
def transformer_encoder():
    layer = nn.TransformerEncoderLayer(64, 4, 128, batch_first=True, norm_first=True)
    encoder = nn.TransformerEncoder(layer, 4, nn.LayerNorm(64), enable_nested_tensor=False)
    embed = nn.Embedding(200, 64, padding_idx=0)
    case = on_tokens(nn.Sequential(embed, encoder, nn.Linear(64, 200)), 200)
    case.targets = torch.randint_like(case.targets, 200)  # tags: with no mask, next tokens would be a leak
    return case


@sound
def lstm_over_rows():
    forward = lambda net, x: net.out(net.lstm(x)[0][:, -1])
    lstm = nn.LSTM(8, 64, num_layers=2, dropout=0.2, batch_first=True)
    return on_digits(Net(forward, lstm=lstm, out=head()), shape=(8, 8))


@sound
def lstm_with_the_batch_on_the_second_axis():
    forward = lambda net, x: net.out(net.lstm(x)[0][-1])
    case = on_digits(Net(forward, lstm=nn.LSTM(8, 64), out=head()), shape=(8, 8))
    case.inputs = case.inputs.transpose(0, 1)
    return case


@sound
def checkpointed_and_weight_normed():
    body = nn.Sequential(nn.utils.parametrizations.weight_norm(dense()), nn.ReLU(), dense(), nn.ReLU())
    forward = lambda net, x: net.out(checkpoint(net.body, x, use_reentrant=False))
    return on_digits(Net(forward, body=body, out=head()))


@sound
def hand_written_inverted_dropout():
    def forward(net, x):
        x = F.relu(net.first(x))
        return net.out(x * (torch.rand_like(x) >= 0.3) / 0.7 if net.training else x)

    return on_digits(Net(forward, first=dense(), out=head()))


@sound
def sigmoid_output_with_its_own_loss():
    case = on_digits(nn.Sequential(dense(), nn.ReLU(), nn.Linear(64, 1), nn.Sigmoid()))
    case.targets, case.loss = (case.targets[:, None] > 4).float(), F.binary_cross_entropy
    return case


@sound
def trained_and_confident():
    case = on_digits(mlp(3, nn.ReLU))
    case.optimizer = torch.optim.AdamW(case.model.parameters(), lr=3e-3)
    for _ in range(200):
        case.optimizer.zero_grad()
        case.loss(case.model(case.inputs), case.targets).backward()
        case.optimizer.step()
    return case


def language_model(model):
    tokens = torch.randint(300, (8, 32))
    return Case(model, {"input_ids": tokens, "labels": tokens})


@sound
def fresh_gpt2():
    sizes = {"n_layer": 6, "n_embd": 96, "n_head": 4, "vocab_size": 300, "bos_token_id": 0, "eos_token_id": 0}
    return language_model(transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes)))


@sound
def fresh_llama():
    sizes = {"num_hidden_layers": 4, "hidden_size": 96, "intermediate_size": 192, "num_attention_heads": 4}
    return language_model(transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=300, **sizes)))
