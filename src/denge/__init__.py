"""Find out why a PyTorch network does not train or generalise, and repair it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from denge._errors import DengeError as DengeError

# Names load on first use, so that `denge --help` and `denge.reference` do not wait for torch.
_HOMES = {
    "DengeError": "denge._errors",
}

__all__ = ["DengeError"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'denge' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted(_HOMES)
