"""What a release has offered stays. `make docs` records what is new."""

import dataclasses
import importlib
import inspect
from pathlib import Path

import typer

from denge.cli.app import app
from denge.diagnosis.catalogue import RULES

RECORD = Path(__file__).with_name("surface.txt")
MODULES = ("denge", "denge.reference")
ADAPTERS = {"lightning": "DengeCallback", "transformers": "DengeCallback", "tensorboard": "TensorBoardOutput"}


def arguments(name, function):
    """A positional argument keeps its place, and every argument its name."""
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            yield f"{name} argument {place} {parameter.name}"
        elif parameter.kind is not parameter.KEYWORD_ONLY:
            continue
        yield f"{name} takes {parameter.name}" + (
            "" if parameter.default is parameter.empty else " optionally"
        )


def offered(name, value):
    yield name
    if inspect.isfunction(value) or (inspect.isclass(value) and not issubclass(value, Exception)):
        yield from arguments(name, value)
    if inspect.isclass(value):
        own = [vars(base) for base in value.__mro__ if base.__module__.startswith("denge")]
        fields = (
            [field.name for field in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
        )
        members = {*fields, *(member for scope in own for member in scope)}
        yield from (f"{name}.{member}" for member in members if not member.startswith("_"))


def surface():
    for path in MODULES:
        module = importlib.import_module(path)
        for name in dir(module) if path == "denge" else module.__all__:
            yield from offered(f"{path}.{name}", getattr(module, name))
    for framework, name in ADAPTERS.items():
        path = f"denge.integrations.{framework}"
        yield from arguments(f"{path}.{name}", getattr(importlib.import_module(path), name))
    for name, command in typer.main.get_command(app).commands.items():
        flags = (flag for option in command.params for flag in (*option.opts, *option.secondary_opts))
        yield from (f"denge {name} {flag}" for flag in flags if flag.startswith("--"))
    yield from (f"rule {name}" for name in RULES)


def test_nothing_that_was_released_is_gone():
    now = set(surface())
    released = RECORD.read_text().splitlines()
    assert [entry for entry in released if entry not in now and f"{entry} optionally" not in now] == []


def test_whatever_is_offered_is_recorded():
    assert set(surface()) - set(RECORD.read_text().splitlines()) == set()


if __name__ == "__main__":
    RECORD.write_text("\n".join(sorted({*RECORD.read_text().splitlines(), *surface()})) + "\n")
