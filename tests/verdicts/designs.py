"""What every family's generated code has in common. A family is one subclass of `Design`."""

import types
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, fields
from textwrap import indent
from typing import ClassVar

import torch

# A gap is a leak if it is this many times the precision of the arithmetic, and rounding if it is under a
# quarter of that. The engine allows 8 times the change from one unit in each operator, and 64 leaves room
# for 8 operators that all round the same way.
MARGIN = 64
ROUNDING = 0.25
# The default `rtol`. The engine takes no function to be more precise than this.
FINEST_PRECISION = 1e-5

# For each container: the expression that builds it, one item of that, and the path of that item's output.
CONTAINERS = {
    "bare": ("{items}", "{name}", ""),
    "dict": ("{{{items}}}", '"{name}": {name}', "['{name}']"),
    "dict with None": ('{{"cache": None, {items}}}', '"{name}": {name}', "['{name}']"),
    "nested dict": ('{{"stats": {{{items}}}}}', '"{name}": {name}', "['stats']['{name}']"),
    "tuple": ("({items},)", "{name}", "[{index}]"),
    "tuple with None": ("({items}, None)", "{name}", "[{index}]"),
    "list": ("[{items}]", "{name}", "[{index}]"),
    "dataclass": ("Output({items})", "{name}", ".{name}"),
}


@dataclass(frozen=True)
class Leak:
    kind: str
    output: str
    """The variable that it spoils, such as `loss`."""
    strength: float = 0.5
    size: int = 0

    def __str__(self):
        return f"{self.kind} in {self.output} (strength {self.strength}, size {self.size})"


@dataclass
class Evidence:
    """What plain Torch shows. Gaps are in units of the margin, so one above 1 is a leak."""

    largest: dict[str, float] = field(default_factory=dict)
    """For each output, its largest gap on any witness."""
    repeated: dict[str, float] = field(default_factory=dict)
    """The same, counting only what a witness shows whatever its values are."""
    refused: int = 0
    """How many witnesses the code refuses however they are laid out."""

    def add(self, *draws):
        """Takes the gaps of one witness, for each draw of its values."""
        for name in set().union(*draws):
            gaps = [draw.get(name, 0.0) for draw in draws]
            self.largest[name] = max(self.largest.get(name, 0.0), *gaps)
            self.repeated[name] = max(self.repeated.get(name, 0.0), min(gaps))


@dataclass(frozen=True, kw_only=True)
class Design(ABC):
    """The parts of one target. `draw` gives a correct one, and the fields below make its other versions."""

    ROOT: ClassVar[str]
    LEAKS: ClassVar[tuple[str, ...]]
    GRADUAL_LEAKS: ClassVar[tuple[str, ...]]
    """Those that give a wrong value in proportion to their strength."""
    RAISING_LEAKS: ClassVar[tuple[str, ...]]
    NAN_LEAK: ClassVar[str]

    container: str
    leaks: tuple[Leak, ...] = ()
    gain: float = 1
    shift: float = 0
    """Added to float outputs before they are scaled."""
    floor: float = 1
    """The share of its terms' size below which a result counts as cancelled, when a gap is measured."""
    refuses: bool = False
    """Whether it refuses some ordinary cases, however they are laid out."""

    @classmethod
    @abstractmethod
    def draw(cls, random):
        """A correct design."""

    @abstractmethod
    def draw_leak(self, random, kind):
        """A leak of that kind, or None if this design has no place for one."""

    @abstractmethod
    def source(self):
        """The text of the subject's module."""

    @abstractmethod
    def declaration(self, module):
        """The text that declares it in a gate. It is the same for all versions of a design."""

    @abstractmethod
    def laws(self):
        """The ids of the laws that must run."""

    @abstractmethod
    def variables(self):
        """The variables that it returns, in order."""

    @abstractmethod
    def can_be_rescaled(self):
        """Whether `gain` overflows nothing, and a `shift` of 100 moves its results away from zero."""

    @classmethod
    def leak_sizes(cls, kind):
        """The thresholds that a leak of this kind may wait for."""
        return (0,)

    def broken_output(self, leak):
        return self.ROOT if leak.kind in self.RAISING_LEAKS else self.path(leak.output)

    def touched_outputs(self, leak):
        """The outputs that the leak may break. All others are clean."""
        return {self.broken_output(leak)}

    def broken_laws(self, leak):
        """The laws that the leak must break. Where none is named, any one will do."""
        return ()

    def path(self, variable):
        index = self.variables().index(variable)
        return self.ROOT + CONTAINERS[self.container][2].format(name=variable, index=index)

    def packed(self):
        """The expression that puts the variables in their container."""
        whole, item, _ = CONTAINERS[self.container]
        return whole.format(items=", ".join(item.format(name=name) for name in self.variables()))

    def container_class(self):
        if self.container != "dataclass":
            return ""
        return "@dataclass\nclass Output:\n" + "".join(f"    {name}: object\n" for name in self.variables())

    def load(self):
        """A new copy of the subject's module, which shares no state with any other."""
        module = types.ModuleType("subject")
        with torch.random.fork_rng(devices=[]):
            exec(self.source(), vars(module))
        return module

    def unpack(self, result):
        """Each output by its path. A path is Python, so reading it back also checks its spelling."""
        paths = [self.path(variable) for variable in self.variables()]
        return {path: torch.as_tensor(eval(path, {self.ROOT: result})) for path in paths}

    def __str__(self):
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        shown = [each.name for each in fields(self) if values[each.name] != each.default]
        return ", ".join(f"{name}={_text(values[name])}" for name in shown)


def _text(value):
    return f"[{'; '.join(map(str, value))}]" if isinstance(value, tuple) else str(value)


def join_blocks(*blocks):
    return "\n\n\n".join(block.strip("\n") for block in blocks if block) + "\n"


def define(signature, body):
    return f"def {signature}:\n" + indent("\n".join(filter(None, body)), "    ")


def gap_in_margins(expected, actual, *, precision, unit):
    """The largest gap of any element. `unit` is the size of the terms, for a result that cancels."""
    expected, actual = expected.detach().double(), actual.detach().double()
    if expected.shape != actual.shape or not (expected.isfinite().all() and actual.isfinite().all()):
        return float("inf")
    size = torch.maximum(expected.abs(), actual.abs()).clamp(min=unit)
    return float(((expected - actual).abs() / size).max()) / (MARGIN * max(precision, FINEST_PRECISION))
