"""The same kinds of mistake in other clothes: convolutions, attention, recurrence and other losses."""

import torch
import torch.nn.functional as F
from torch import nn

from cases.case import Case, Collection, Net, dense, head, mlp, on_digits, on_images, on_tokens, pooled_head
from cases.sound_designs import conv, conv_norm, trained

CASES = Collection()
expect = CASES.expect


def convnet(depth, std=None):
    layers = [conv(16 if index else 1, 16) for index in range(depth)]
    for layer in layers if std is not None else ():
        nn.init.normal_(layer.weight, std=std)
        nn.init.zeros_(layer.bias)
    return nn.Sequential(*(part for layer in layers for part in (layer, nn.ReLU())), pooled_head(16))


@expect("vanishing-signal")
def deep_convnet_with_default_init():
    return on_images(convnet(14), rows=32)


@expect("exploding-signal", where="0")
def convnet_with_unit_normal_weights():
    return on_images(convnet(5, std=1.0), rows=32)


@expect("symmetric-units", where="0")
def constant_convolutions():
    model = convnet(2)
    for parameter in model.parameters():
        nn.init.constant_(parameter, 0.05)
    return on_images(model)


@expect("symmetric-units", where="lstm")
def lstm_of_zeros():
    model = Net(
        lambda net, x: net.out(net.lstm(x)[0][:, -1]), lstm=nn.LSTM(8, 64, batch_first=True), out=head()
    )
    for parameter in model.parameters():
        nn.init.zeros_(parameter)
    return on_digits(model, shape=(8, 8))


@expect("exploding-signal")
def residual_stack_without_norms():
    blocks = [Net(lambda net, x: x + net.b(F.relu(net.a(x))), a=dense(), b=dense()) for _ in range(24)]
    return on_digits(nn.Sequential(dense(), *blocks, head()))


@expect("exploding-signal", where="4")
def one_layer_a_thousand_times_too_large():
    model = mlp(5, nn.ReLU)
    model[4].weight.data *= 1000
    return on_digits(model)


@expect("saturated-units", where="0")
def sigmoid_with_large_weights():
    return on_digits(mlp(2, nn.Sigmoid, std=3.0))


@expect("input-scale")
def pixels_up_to_255():
    case = on_images(convnet(2))
    case.inputs = torch.rand_like(case.inputs) * 255
    return case


@expect("target-scale")
def prices_as_targets():
    case = on_digits(nn.Sequential(dense(), nn.ReLU(), nn.Linear(64, 1)))
    case.targets, case.loss = 300_000 + 10_000 * torch.randn(128, 1), F.mse_loss
    return case


@expect("non-finite")
def missing_value_in_the_batch():
    case = on_digits(mlp(2, nn.ReLU))
    case.inputs[3, 7] = torch.nan
    return case


@expect("non-finite")
def root_of_zero_in_the_backward_pass():
    return on_digits(Net(lambda net, x: net.out((net.a(x) * 0).square().sqrt() + x), a=dense(), out=head()))


@expect("no-gradient", where="a")
def detached_features():
    return on_digits(Net(lambda net, x: net.out(F.relu(net.a(x)).detach()), a=dense(), out=head()))


@expect("unregistered-parameter")
def layer_made_in_forward():
    return on_digits(Net(lambda net, x: nn.Linear(64, 10)(F.relu(net.a(x))), a=dense()))


@expect("double-softmax", where="1")
def sigmoid_before_a_loss_on_logits():
    case = on_digits(nn.Sequential(nn.Linear(64, 1), nn.Sigmoid()))
    case.targets, case.loss = (case.targets[:, None] > 4).float(), nn.BCEWithLogitsLoss()
    return case


@expect("batchnorm-momentum", where="0.1")
def keras_momentum_in_a_convnet():
    model = nn.Sequential(conv_norm(1, 16), nn.ReLU(), pooled_head(16))
    model[0][1].momentum = 0.9
    return on_images(model)


@expect("batch-leak")
def batchnorm_without_running_statistics():
    norm = nn.BatchNorm1d(64, track_running_stats=False)
    return on_digits(nn.Sequential(nn.Linear(64, 64, bias=False), norm, nn.ReLU(), head()))


@expect("batch-leak")
def softmax_over_the_batch():
    forward = lambda net, x: net.out(net.a(x) * net.gate(x).softmax(0) * len(x))
    return on_digits(Net(forward, a=dense(), gate=nn.Linear(64, 1), out=head()))


@expect("dropout-in-eval")
def attention_dropout_without_the_mode():
    def forward(net, x):
        x = net.embed(x)
        return net.out(x + F.scaled_dot_product_attention(*net.qkv(x).chunk(3, -1), None, 0.2, True))

    return on_tokens(Net(forward, embed=nn.Embedding(10, 64), qkv=nn.Linear(64, 192), out=head()), 10)


@expect("dropout-in-eval")
def dropout_module_made_in_forward():
    return on_digits(Net(lambda net, x: net.out(nn.Dropout(0.3)(F.relu(net.a(x)))), a=dense(), out=head()))


@expect("dropout-rate", where="2")
def channel_dropout_of_nine_tenths():
    return on_images(nn.Sequential(conv(1, 16), nn.ReLU(), nn.Dropout2d(0.9), pooled_head(16)))


@expect("penalty-no-gradient")
def penalty_through_item():
    def step(model, batch):
        penalty = sum(parameter.square().sum().item() for parameter in model.parameters())
        return F.cross_entropy(model(batch[0]), batch[1]) + 1e-3 * penalty

    case = on_digits(mlp(2, nn.ReLU))
    return Case(case.model, (case.inputs, case.targets), step=step)


@expect("batch-leak", where="lstm")
def lstm_without_batch_first():
    model = Net(lambda net, x: net.out(net.lstm(x)[0][:, -1]), lstm=nn.LSTM(8, 64), out=head())
    return on_digits(model, shape=(8, 8))


@expect("batch-leak", where="block.self_attn")
def attention_without_batch_first():
    block = nn.TransformerEncoderLayer(8, 2, 16)
    return on_digits(
        Net(lambda net, x: net.out(net.block(x).mean(1)), block=block, out=head(8)), shape=(8, 8)
    )


@expect("decay-too-strong")
def the_usual_decay_of_adamw_given_to_sgd():
    case = on_digits(nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), head()))
    case.optimizer = torch.optim.SGD(case.model.parameters(), lr=0.01, momentum=0.9, weight_decay=0.1)
    return case


@expect("double-softmax", where="2")
def raw_scores_into_nll_loss():
    case = on_digits(mlp(1, nn.ReLU))
    case.loss = F.nll_loss
    return case


@expect("double-softmax")
def averaged_probabilities_into_cross_entropy():
    forward = lambda net, x: torch.stack([net.a(x).softmax(1), net.b(x).softmax(1)]).mean(0)
    return on_digits(Net(forward, a=head(), b=head()))


@expect("dead-units", where="0.2")
def relu_on_the_class_scores():
    return on_digits(nn.Sequential(mlp(1, nn.ReLU), nn.ReLU()))


@expect("norm-axis", where="3")
def softmax_over_one_output():
    case = on_digits(nn.Sequential(dense(), nn.ReLU(), nn.Linear(64, 1), nn.Softmax(1)))
    case.targets, case.loss = (case.targets[:, None] > 4).float(), F.binary_cross_entropy
    return case


@expect("batchnorm-stale", where="1")
def trained_but_saved_without_running_statistics():
    case = trained(on_digits(nn.Sequential(dense(std=1.0), nn.BatchNorm1d(64), nn.ReLU(), head())))
    case.model[1].reset_running_stats()
    return case


@expect("dropout-no-effect", where="drop")
def dropout_never_called():
    return on_digits(Net(lambda net, x: net.out(F.relu(net.a(x))), a=dense(), drop=nn.Dropout(), out=head()))


@expect("double-softmax")
def two_heads_whose_probabilities_are_added_and_halved():
    forward = lambda net, x: (net.a(x).softmax(1) + net.b(x).softmax(1)) / 2
    return on_digits(Net(forward, a=head(), b=head()))


def regressing(loss, targets, *ending):
    model = nn.Sequential(dense(), nn.ReLU(), nn.Linear(64, 1), *ending)
    return Case(model, torch.randn(64, 64), targets, loss)


@expect("loss-broadcast")
def pinball_loss_of_a_column_and_a_row():
    return regressing(lambda y, t: torch.max(0.9 * (e := t - y), -0.1 * e).mean(), torch.randn(64))


@expect("loss-broadcast")
def hinge_loss_of_a_column_and_a_row():
    return regressing(lambda y, t: (1 - y * t).clamp(min=0).mean(), torch.randn(64).sign())


@expect("target-scale", where="3")
def sigmoid_before_ratings_from_one_to_five():
    return regressing(F.mse_loss, torch.randint(1, 6, (64, 1)).float(), nn.Sigmoid())


@expect("target-scale", where="3")
def relu_before_standardised_targets():
    return regressing(lambda y, t: (y - t).square().mean(), torch.randn(64, 1), nn.ReLU())
