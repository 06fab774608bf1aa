"""State that is easy to overlook, arguments that are easy to get wrong, and runs that are cut off."""

import copy
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from cases.case import Net, mlp, on_digits
from population import digits
from torch import nn
from torch.ao import quantization

import denge


def check(model, **options):
    case = on_digits(model, rows=32)
    return denge.check(model, case.inputs, case.targets, loss=case.loss, **options)


def batches(start=0):
    x, y, _, _ = digits()
    return [(x[i : i + 32].clone(), y[i : i + 32].clone()) for i in (start, start + 32)]


def python(folder, script, *command):
    """Runs `script` in a fresh interpreter, and returns what it printed."""
    (folder / "script.py").write_text(script)
    arguments = [sys.executable, *command, "script.py"]
    done = subprocess.run(arguments, cwd=folder, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done


# No trace

SAMPLES_WITH_RANDOM = """
import contextlib, random, torch, denge

def train(watching):
    random.seed(0)
    torch.manual_seed(0)
    model, data = torch.nn.Linear(4, 1), torch.randn(100, 8, 4)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    with watching(model, optimizer):
        for _ in range(10):
            optimizer.zero_grad()
            model(random.choices(data)[0]).square().mean().backward()
            optimizer.step()
    return model.weight.tolist()

print(train(lambda model, optimizer: contextlib.nullcontext()))
print(train(lambda model, optimizer: denge.watch(model, optimizer)))
"""


def test_the_first_watch_of_a_process_leaves_pythons_random_state(tmp_path):
    plain, watched = python(tmp_path, SAMPLES_WITH_RANDOM).stdout.splitlines()
    assert watched == plain


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:.*reduce_range")
def test_check_restores_buffers_that_a_forward_pass_resizes():
    model = mlp(1, nn.ReLU)
    model.qconfig = quantization.get_default_qat_qconfig("x86")
    quantization.prepare_qat(model, inplace=True)
    before = copy.deepcopy(dict(model.named_buffers()))
    check(model)
    assert [name for name, buffer in model.named_buffers() if not torch.equal(buffer, before[name])] == []


def test_check_restores_a_plain_object_on_the_model():
    class WarmUp:
        calls = 0

        def gain(self):
            self.calls += 1
            return min(1.0, 0.5 + self.calls / 100)

    model = Net(lambda net, x: net.body(x) * net.warm_up.gain(), body=mlp(1, nn.ReLU), warm_up=WarmUp())
    check(model)
    assert model.warm_up.calls == 0


def test_check_restores_a_generator_inside_a_plain_object():
    class Noise:
        def __init__(self):
            self.generator = torch.Generator().manual_seed(1)

        def __call__(self, x):
            return x + 0.1 * torch.randn(x.shape, generator=self.generator)

    model = Net(lambda net, x: net.body(net.noise(x)), body=mlp(1, nn.ReLU), noise=Noise())
    check(model)
    assert torch.equal(model.noise.generator.get_state(), Noise().generator.get_state())


SAVES_AT_EXIT = """
import atexit, pathlib, pickle

class Settings:
    rate = 0.1

atexit.register(lambda: pathlib.Path("settings.pickle").write_bytes(pickle.dumps(Settings())))
"""


def test_run_lets_a_script_pickle_its_own_class_at_exit(tmp_path):
    done = python(tmp_path, SAVES_AT_EXIT, "-m", "denge", "run")
    assert (tmp_path / "settings.pickle").exists(), done.stderr


# Arguments


def test_a_seed_of_none_is_refused_by_name():
    with pytest.raises(denge.DengeError, match="seed"):
        check(mlp(1, nn.ReLU), seed=None)


def test_validation_data_without_a_sample_is_refused_by_name():
    nothing = [(x[:0], y[:0]) for x, y in batches()]
    with pytest.raises(denge.DengeError, match=r"(?i)validation"):
        denge.tune(mlp(1, nn.ReLU), batches(), nothing, loss=F.cross_entropy, trials=1, progress=False)


# Cut off


def test_a_resumed_study_still_tries_the_users_own_settings(tmp_path):
    def plain(model, batch):
        return F.cross_entropy(model(batch[0]), batch[1])

    def interrupted(model, batch):
        if rates[-1:] == [0.0] and model[2].p:  # the baseline, which has no dropout, has just ended
            raise KeyboardInterrupt
        rates.append(model[2].p)
        return plain(model, batch)

    def tune(step):
        options = {"trials": 3, "epochs": 2, "storage": tmp_path / "search.db", "progress": False}
        return denge.tune(model, batches(), batches(64), step=step, **options)

    rates, model = [], mlp(1, nn.ReLU).insert(2, nn.Dropout(0.123))
    with pytest.raises(KeyboardInterrupt):
        tune(interrupted)
    assert 0.123 in [trial.dropout["2"] for trial in tune(plain).trials]
