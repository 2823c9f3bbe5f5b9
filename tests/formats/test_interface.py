"""The public names, signatures and flags. A line of `interface.txt` may gain optional arguments, and no more.

Run this file as a script to write the listing afresh.
"""

import dataclasses
import importlib
import inspect
from pathlib import Path

import typer

from bystander.harness.cli import app

PINNED = Path(__file__).with_name("interface.txt")
MODULES = ("accelerated", "harness", "harness.tensors", "properties", "reference")


def signature(function):
    plain = [p.replace(annotation=p.empty) for p in inspect.signature(function).parameters.values()]
    return str(inspect.Signature(plain))


def members(name, cls):
    own = [base for base in cls.__mro__ if base.__module__.startswith("bystander.")]
    fields = (
        [f.name for f in dataclasses.fields(cls)]
        if dataclasses.is_dataclass(cls)
        else getattr(cls, "_fields", ())
    )
    yield f"{name}: {' '.join(field for field in fields if not field.startswith('_'))}".strip(": ")
    protocol = getattr(cls, "_is_protocol", False)
    for member in sorted({member for base in own for member in vars(base)} - set(fields)):
        value = getattr(cls, member, None)
        if not member.startswith("_") or (member in ("__init__", "__call__") and not protocol):
            yield f"{name}.{member}{signature(value) if inspect.isroutine(value) else ''}"


def listing():
    for module_name in MODULES:
        module = importlib.import_module(f"bystander.{module_name}")
        for name in module.__all__:
            value, name = getattr(module, name), f"{module_name}.{name}"
            if inspect.isclass(value):
                yield from members(name, value)
            else:
                yield name + (signature(value) if inspect.isfunction(value) else "")
    for name, command in typer.main.get_command(app).commands.items():
        yield f"bystander {name} {' '.join(flag for parameter in command.params for flag in parameter.opts)}"


def test_the_interface_is_as_pinned():
    assert list(listing()) == PINNED.read_text().splitlines()


if __name__ == "__main__":
    PINNED.write_text("\n".join(listing()) + "\n")
