"""The public names, signatures and flags.

`interface.txt` is today's listing: run this file as a script to write it afresh. Each `interface-VERSION.txt`
is a release's, and is never edited. Every line of those must still be accepted.
"""

import ast
import dataclasses
import importlib
import inspect
import re
from pathlib import Path

import pytest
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


def parse(line):
    """The name that a line is about, and the rest of it."""
    if line.startswith("bystander "):
        _, command, *words = line.split()
        return f"bystander {command}", " ".join(words)
    name, rest = re.fullmatch(r"([\w.]+):? ?(.*)", line).groups()
    return name, rest


def parameters(text):
    """The positional and the keyword-only parameters, each a name with its default or None."""
    arguments = ast.parse(f"def f{re.sub(r'<[^<>]*>', '...', text)}: pass").body[0].args
    positional = [*arguments.posonlyargs, *arguments.args]
    defaults = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults

    def pairs(names, values):
        return [(name.arg, value and ast.unparse(value)) for name, value in zip(names, values, strict=True)]

    rest = [(f"*{name.arg}", "") for name in (arguments.vararg, arguments.kwarg) if name]
    return pairs(positional, defaults), pairs(arguments.kwonlyargs, arguments.kw_defaults) + rest


def still_accepts(released, today):
    """Whether every use of the released line means the same today."""
    (name, old), (_, new) = parse(released), parse(today)
    if name.startswith("bystander "):
        old_places, new_places = ([word for word in text.split() if word[0] != "-"] for text in (old, new))
        return set(old.split()) <= set(new.split()) and new_places[: len(old_places)] == old_places
    if not old.startswith("("):
        return new.split()[: len(old.split())] == old.split()
    (old_places, old_names), (new_places, new_names) = parameters(old), parameters(new)
    olds, news = dict(old_places + old_names), dict(new_places + new_names)
    return (
        [name for name, _ in new_places[: len(old_places)]] == [name for name, _ in old_places]
        and all(name in news and default in (None, news[name]) for name, default in olds.items())
        and all(default is not None for name, default in news.items() if name not in olds)
    )


@pytest.mark.parametrize(
    "released", sorted(PINNED.parent.glob("interface-*.txt")), ids=lambda path: path.name
)
def test_every_released_line_is_still_accepted(released):
    today = {parse(line)[0]: line for line in listing()}
    for line in released.read_text().splitlines():
        assert parse(line)[0] in today, line
        assert still_accepts(line, today[parse(line)[0]]), line


@pytest.mark.parametrize(
    ("released", "today", "accepted"),
    [
        ("f(a, *, b=1)", "f(a, c=2, *, d=3, b=1)", True),
        ("f(a, b)", "f(b, a)", False),
        ("f(a)", "f(a, b)", False),
        ("f(a)", "f(*, a)", False),
        ("f(a=1)", "f(a=2)", False),
        ("f(*, a=1)", "f()", False),
        ("Row: a b", "Row: a b c", True),
        ("Row: a b", "Row: c a b", False),
        ("bystander diff a --x", "bystander diff a --y --x b", True),
        ("bystander diff a --x", "bystander diff a --y", False),
        ("bystander diff a", "bystander diff b a", False),
    ],
)
def test_a_break_is_not_accepted(released, today, accepted):
    assert still_accepts(released, today) == accepted


if __name__ == "__main__":
    PINNED.write_text("\n".join(listing()) + "\n")
