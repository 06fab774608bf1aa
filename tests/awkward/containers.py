"""Ways to hold a batch's `x` and `y`. Each class counts the runs of its constructor in `built`."""

import weakref
from collections import Counter, OrderedDict, UserDict, defaultdict, deque, namedtuple
from dataclasses import dataclass, field
from types import MappingProxyType, SimpleNamespace

import torch

built = Counter()


class Counted:
    __slots__ = ()

    def __post_init__(self):
        built[type(self)] += 1


@dataclass(frozen=True)
class Frozen(Counted):
    x: torch.Tensor
    y: torch.Tensor
    text: tuple = ("a caption", "another")


@dataclass(frozen=True, slots=True)
class Slotted(Counted):
    x: torch.Tensor
    y: torch.Tensor


@dataclass
class Derived(Counted):
    raw: torch.Tensor
    y: torch.Tensor
    x: torch.Tensor = field(init=False)

    def __post_init__(self):
        super().__post_init__()
        self.x = self.raw * 1


class Named(namedtuple("Named", "x y")):
    def __new__(cls, x, y):
        built[cls] += 1
        return super().__new__(cls, x, y)


class Record(dict):
    __getattr__ = dict.__getitem__  # raises KeyError, which breaks copy.copy

    def __init__(self, x, y):
        built[type(self)] += 1
        super().__init__(x=x, y=y)


class OwnDict(dict):
    def __init__(self, x, y):
        built[type(self)] += 1
        super().__init__(x=x, y=y)
        self.__dict__ = self


class Mirrored(OrderedDict):
    """Holds each value as an item and as an attribute."""

    def __init__(self, x, y):
        built[type(self)] += 1
        super().__init__(x=x, y=y)
        self.x, self.y = x, y


class Encoding(UserDict):
    def __init__(self, x, y):
        built[type(self)] += 1
        super().__init__(x=x, y=y)

    def __getattr__(self, name):
        return self.data[name]


class Graph:
    """Keeps its tensors in a store that refers back to it, beside tensors of every layout."""

    def __init__(self, x, y):
        built[type(self)] += 1
        self.store = SimpleNamespace(x=x, y=y, parent=weakref.ref(self), owner=self)
        self.mask, self.edges = x > 0, torch.eye(len(x)).to_sparse()
        self.pieces = torch.nested.nested_tensor([x[:2], x[2:5]], layout=torch.jagged)

    x = property(lambda self: self.store.parent().store.owner.store.x)
    y = property(lambda self: self.store.y)


def by_attribute(batch):
    return batch.x, batch.y


def by_key(batch):
    return batch["x"], batch["y"]


def by_position(batch):
    return batch[0], batch[1]


# How to pack a batch, and how to read it.
CONTAINERS = [
    *(
        (kind, by_attribute)
        for kind in (Frozen, Slotted, Derived, Named, Record, OwnDict, Mirrored, Encoding, Graph)
    ),
    (lambda x, y: SimpleNamespace(x=x, y=y), by_attribute),
    (lambda x, y: defaultdict(list, x=x, y=y), lambda batch: (batch["absent"], by_key(batch))[1]),
    (lambda x, y: MappingProxyType({"x": x, "y": y, "names": ["a", "b"]}), by_key),
    (lambda x, y: deque([x, y], maxlen=2), by_position),
    (lambda x, y: torch.return_types.max((x, y)), lambda batch: (batch.values, batch.indices)),
    (lambda x, y: [x, y, "text"], by_position),
]
