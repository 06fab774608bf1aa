"""Batches and models that are ordinary in real projects, and awkward for a tool that runs them."""

from collections import namedtuple
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from cases.case import Net, dense, head, mlp
from population import digits
from torch import nn
from torch.func import functional_call
from transformers import BatchEncoding

import denge

FIX = {"steps": 20, "progress": False}
TUNE = {"trials": 2, "epochs": 2, "progress": False}


def batches(start=0):
    x, y, _, _ = digits()
    return [(x[i : i + 32].clone(), y[i : i + 32].clone()) for i in (start, start + 32)]


# The model gets the batch that the user made


def test_a_dataclass_batch_is_not_preprocessed_a_second_time():
    @dataclass
    class Images:
        pixels: torch.Tensor

        def __post_init__(self):
            self.pixels = self.pixels / 16

    def forward(net, images):
        seen.append(images.pixels.tolist())
        return net.body(images.pixels)

    seen, (x, y) = [], batches()[0]
    images = Images(16 * x)
    denge.check(Net(forward, body=mlp(1, nn.ReLU)), images, y, loss=F.cross_entropy)
    assert torch.equal(torch.tensor(seen[0]), images.pixels)


def test_a_batch_encoding_reaches_step_as_one():
    def step(model, batch):
        return F.cross_entropy(model(batch.input_ids), batch.labels)

    batch = BatchEncoding({"input_ids": torch.randint(50, (32, 6)), "labels": torch.randint(10, (32,))})
    assert denge.check(nn.Sequential(nn.EmbeddingBag(50, 64), head()), batch, step=step).layers


def test_a_dict_with_attributes_reaches_step_as_one():
    class Record(dict):
        def __getattr__(self, name):
            if name not in self:
                raise AttributeError(name)
            return self[name]

    def step(model, batch):
        return F.cross_entropy(model(batch.x), batch.y)

    train, validation = ([Record(x=x, y=y) for x, y in batches(start)] for start in (0, 64))
    assert denge.tune(mlp(1, nn.ReLU), train, validation, step=step, **TUNE).best.state == "complete"


def test_a_namedtuple_stays_whole_for_a_forward_of_one_argument():
    Observation = namedtuple("Observation", "pixels gain")
    model = Net(lambda net, seen: net.body(seen.pixels * seen.gain), body=mlp(1, nn.ReLU))
    x, y = batches()[0]
    assert denge.check(model, Observation(x, torch.ones(32, 1)), y, loss=F.cross_entropy).ok


def test_tune_takes_batches_with_a_bool_mask():
    def step(model, batch):
        x, mask, y = batch
        return F.cross_entropy(model(x * mask), y)

    train, validation = ([(x, x > 0, y) for x, y in batches(start)] for start in (0, 64))
    assert denge.tune(mlp(1, nn.ReLU), train, validation, step=step, **TUNE).best.state == "complete"


def test_tune_takes_batches_with_a_sparse_tensor():
    def step(model, batch):
        x, neighbours, y = batch
        return F.cross_entropy(neighbours @ model(x), y)

    neighbours = torch.eye(32).to_sparse_csr()
    train, validation = ([(x, neighbours, y) for x, y in batches(start)] for start in (0, 64))
    assert denge.tune(mlp(1, nn.ReLU), train, validation, step=step, **TUNE).best.state == "complete"


# The caller's things stay as they were


def test_check_leaves_a_graph_object_that_the_model_writes_to():
    class Graph:
        def __init__(self, x):
            self.x = x

    def forward(net, graph):
        graph.x = F.relu(net.first(graph.x))
        return net.out(graph.x)

    x, y = batches()[0]
    graph = Graph(x.clone())
    denge.check(Net(forward, first=dense(), out=head()), graph, y, loss=F.cross_entropy)
    assert torch.equal(graph.x, x)


def with_dropout_in_place():
    return nn.Sequential(nn.Dropout(0.2, inplace=True), *mlp(1, nn.ReLU))


def test_fix_leaves_the_data_that_a_first_layer_writes_into():
    denge.fix(with_dropout_in_place(), data := batches(), loss=F.cross_entropy, **FIX)
    torch.testing.assert_close(data, batches(), rtol=0, atol=0)


def test_tune_leaves_the_data_that_a_first_layer_writes_into():
    denge.tune(with_dropout_in_place(), data := batches(), batches(64), loss=F.cross_entropy, **TUNE)
    torch.testing.assert_close(data, batches(), rtol=0, atol=0)


class TemperedLoss(nn.Module):
    def __init__(self):
        super().__init__()
        self.temperature = nn.Parameter(torch.ones(()))

    def forward(self, output, targets):
        return F.cross_entropy(output / self.temperature, targets)


def test_fix_leaves_no_gradient_on_a_loss_module():
    denge.fix(mlp(1, nn.ReLU), batches(), loss=(loss := TemperedLoss()), **FIX)
    assert loss.temperature.grad is None


def test_tune_leaves_no_gradient_on_a_loss_module():
    denge.tune(mlp(1, nn.ReLU), batches(), batches(64), loss=(loss := TemperedLoss()), **TUNE)
    assert loss.temperature.grad is None


# Models


def test_the_adapted_weights_of_meta_learning_are_not_unregistered():
    def step(model, batch):
        def loss_at(weights, rows):
            return F.cross_entropy(functional_call(model, weights, x[rows]), y[rows])

        x, y = batch
        weights = dict(model.named_parameters())
        slopes = torch.func.grad(loss_at)(weights, slice(16))
        return loss_at({name: weights[name] - 0.1 * slopes[name] for name in weights}, slice(16, None))

    report = denge.check(mlp(2, nn.ReLU), batches()[0], step=step)
    assert "unregistered-parameter" not in [finding.rule for finding in report.findings]


def force_field():
    """Its output is the slope of an energy, as in a physics-informed network."""

    def forward(net, x):
        x = x.detach().requires_grad_()
        return -torch.autograd.grad(net.energy(x).sum(), x, create_graph=True)[0]

    return Net(forward, energy=nn.Sequential(dense(), nn.Tanh(), nn.Linear(64, 1, bias=False)))


def test_init_takes_a_forward_that_differentiates():
    model = force_field()
    before = model.energy[0].weight.clone()
    denge.init_(model, batches()[0][0])
    assert not torch.equal(model.energy[0].weight, before)


def test_tune_takes_a_forward_that_differentiates():
    train, validation = ([(x, -x) for x, _ in batches(start)] for start in (0, 64))
    assert denge.tune(force_field(), train, validation, loss=F.mse_loss, **TUNE).best.state == "complete"


def test_fix_takes_a_lazy_batch_norm():
    model = nn.Sequential(nn.Linear(64, 64, bias=False), nn.LazyBatchNorm1d(), nn.ReLU(), head())
    repair = denge.fix(model, batches(), loss=F.cross_entropy, **FIX)
    assert repair.model(batches()[0][0]).isfinite().all()
