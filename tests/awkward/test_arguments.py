"""An argument of the wrong kind is refused by name, before the model has run."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import denge

X, Y = torch.ones(4, 3), torch.arange(4) % 2
USUAL = {
    "check": {"inputs": X, "targets": Y, "loss": F.cross_entropy},
    "init_": {"inputs": X},
    "fix": {"data": [(X, Y)], "loss": F.cross_entropy, "progress": False},
    "tune": {"train": [(X, Y)], "validation": [(X, Y)], "loss": F.cross_entropy, "progress": False},
    "watch": {"optimizer": None},
    "EarlyStopping": {},
    "decay_groups": {},
}
WRONG = [
    *((verb, "seed", seed) for verb in ("check", "init_", "fix", "tune") for seed in ("1", 0.5, 2**64)),
    *((verb, "loss", loss) for verb in ("check", "fix", "tune") for loss in ("mse", nn.CrossEntropyLoss)),
    *((verb, "optimizer", "adam") for verb in ("check", "fix", "tune")),
    *((verb, "model", nn.Linear) for verb in ("check", "init_", "fix", "tune", "EarlyStopping")),
    ("init_", "scheme", ["he"]),
    ("init_", "only", 0),
    ("init_", "only", [nn.ReLU()]),
    ("fix", "keep", None),
    ("fix", "keep", ["nowhere"]),
    ("fix", "steps", 100.0),
    ("fix", "data", None),
    ("fix", "data", []),
    ("fix", "data", [(X[:0], Y[:0])]),
    ("tune", "train", [(X[:0], Y[:0])]),
    ("tune", "trials", True),
    ("tune", "epochs", "3"),
    ("tune", "patience", None),
    ("tune", "storage", 3),
    ("tune", "study", None),
    ("watch", "patience", "3"),
    ("check", "ignore", 3),
    ("EarlyStopping", "patience", "3"),
    ("EarlyStopping", "min_delta", None),
    ("decay_groups", "weight_decay", "0.1"),
]


@pytest.mark.parametrize(("verb", "name", "value"), WRONG, ids=lambda value: str(value)[:20])
def test_a_wrong_argument_is_refused_by_name(verb, name, value):
    model, calls = nn.Linear(3, 2), []
    model.register_forward_pre_hook(lambda *_: calls.append(1))
    with pytest.raises(denge.DengeError, match=name):
        getattr(denge, verb)(**{"model": model} | USUAL[verb] | {name: value})
    assert not calls
