"""The cases of the planner laws."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum
from typing import Literal

from ...reference import Model, Row
from ...reference.planner.accounting import output_bytes
from ..law import require

CHECKPOINTS = ("a", "b")


@dataclass(frozen=True)
class Setup:
    """With `ambient`, torch is in that mode and the requests that agree with it pass `no_grad=None`."""

    model: Model = Model()
    ambient: Literal["grad", "no_grad"] | None = None
    labels_all_ignored: bool = False
    one_layer_recompute: bool = False
    free_layout: bool = False
    """Lets a subject that can choose between layouts share less than every prefix."""

    def __post_init__(self) -> None:
        model = self.model
        require(
            min(model.hidden_size, model.num_layers, model.vocab_size, model.tp) >= 1,
            "sizes must be positive",
        )
        require(model.dtype_bytes in (2, 4), "dtype_bytes must be 2 or 4")

    def require_valid(self, rows: Sequence[Row]) -> None:
        for row in rows:
            require(row.active and bool(row.tokens) and row.labels >= 0, "a row needs tokens and an output")
            require(
                all(0 <= t < self.model.vocab_size for t in row.tokens), "tokens must be in the vocabulary"
            )
            require(row.top_k is None or 1 <= row.top_k <= self.model.vocab_size, "top_k must be in 1..V")
            require(row.checkpoint in (None, *CHECKPOINTS), f"a checkpoint must be one of {CHECKPOINTS}")
            require(1e-6 <= row.temperature <= 1e6, "a temperature must be from 1e-6 to 1e6")

    def __str__(self) -> str:
        m = self.model
        flags = [f"{name}={value}" for name, value in vars(self).items() if value and name != "model"]
        shape = f"H {m.hidden_size}, N {m.num_layers}, V {m.vocab_size}, d {m.dtype_bytes}, TP {m.tp}"
        return ", ".join([shape, *flags])


def _notes(row: Row) -> list[str]:
    notes = ["no_grad"] if row.no_grad else []
    if row.checkpoint:
        notes.append(f"on {row.checkpoint}")
    if row.temperature != 1:
        notes.append(f"temperature {row.temperature}")
    return notes


def show(rows: Sequence[Row]) -> str:
    def one(row: Row) -> str:
        tokens = " ".join(map(str, row.tokens)) if len(row.tokens) <= 12 else f"{len(row.tokens)} tokens"
        return f"{tokens} ({', '.join([row.kind or 'inactive', *_notes(row)])})"

    return f"[{'; '.join(map(one, rows))}]"


@dataclass(frozen=True)
class Observation:
    rows: tuple[Row, ...]
    peak_bytes: int
    retained_bytes: int | None = None

    def __post_init__(self) -> None:
        require(min(self.peak_bytes, self.retained_bytes or 0) >= 0, "an observation cannot be negative")

    def __str__(self) -> str:
        return f"observe {show(self.rows)}: peak {self.peak_bytes}, retained {self.retained_bytes}"


class Inactive(Enum):
    """How a mix's inactive requests take part in a call."""

    ABSENT = "no"
    SHORT = "short"
    LONG = "long"


@dataclass(frozen=True)
class Idle:
    """An inactive request, put in at `position` modulo the room. Laws try it at both lengths."""

    position: int = 0
    short: int = 1
    long: int = 2
    no_grad: bool = False
    checkpoint: Literal["a", "b"] | None = None

    def __post_init__(self) -> None:
        require(min(self.short, self.long) >= 1, "an inactive request needs a token")

    def row(self, inactive: Inactive) -> Row:
        length = self.long if inactive is Inactive.LONG else self.short
        return Row((1,) * length, no_grad=self.no_grad, checkpoint=self.checkpoint)

    def __str__(self) -> str:
        size = f"an inactive request at position {self.position}, of {self.short} or {self.long} tokens"
        return ", ".join([size, *_notes(self.row(Inactive.SHORT))])


@dataclass(frozen=True)
class Budget:
    """A budget on one of the subject's own boundaries, since a random number is almost never near one.

    Start at the cost of the whole call (for waves, of the first `width` items). `descents` times, offer
    one byte less and move to what the split then needs. Add `offset_bytes`.
    """

    descents: int = 0
    offset_bytes: int = 0
    width: int = 1

    def __str__(self) -> str:
        call = f"{self.descents} splits below the whole" if self.descents else "the whole call's cost"
        return f"budget: {call}, or for waves that of the first {self.width}; {self.offset_bytes:+} bytes"


@dataclass(frozen=True)
class Growth:
    """One way of asking for more."""

    how: Literal["lengthen", "lengthen all", "duplicate", "add a row", "add an output"]
    index: int = 0
    row: Row = Row((0,), hidden_states=True)

    def __call__(self, rows: tuple[Row, ...]) -> tuple[Row, ...]:
        index, more = self.index % len(rows), self.row
        old = rows[index]
        match self.how:
            case "lengthen all":
                return tuple(replace(row, tokens=row.tokens + more.tokens[:1]) for row in rows)
            case "duplicate" | "add a row":
                return (*rows, old if self.how == "duplicate" else more)
            case "lengthen":
                new = replace(old, tokens=old.tokens + more.tokens)
            case "add an output":
                top_k = max(old.top_k or 0, more.top_k or 0) or None
                flags = {
                    name: getattr(old, name) or getattr(more, name) for name in ("logits", "hidden_states")
                }
                new = replace(old, labels=max(old.labels, more.labels), top_k=top_k, **flags)
        return (*rows[:index], new, *rows[index + 1 :])


@dataclass(frozen=True)
class Mix:
    """Observations, then one call. `rows` are all active; each law uses the other fields that it needs."""

    setup: Setup
    lessons: tuple[Observation, ...]
    rows: tuple[Row, ...]
    idle: tuple[Idle, ...] = ()
    budget: Budget | None = None
    order: tuple[int, ...] = ()
    growth: tuple[Growth, ...] = ()
    repeats: int = 1
    """For waves: how often the rows are repeated to make the items."""
    item_size: int = 1
    wave_rate_bytes: int | None = None
    """For waves: observe each one, at this many bytes for each active token."""

    def __post_init__(self) -> None:
        require(bool(self.rows) and min(self.repeats, self.item_size) >= 1, "a mix needs a row")
        require(sorted(self.order) in ([], list(range(len(self.rows)))), "the order must be a permutation")
        observed = [row for observation in self.lessons for row in observation.rows]
        self.setup.require_valid([*self.rows, *observed, *(growth.row for growth in self.growth)])

    def with_idle(self, rows: Sequence[Row], inactive: Inactive) -> list[Row]:
        mixed = list(rows)
        if inactive is not Inactive.ABSENT:
            for idle in self.idle:
                mixed.insert(idle.position % (len(mixed) + 1), idle.row(inactive))
        return mixed

    def items(self, inactive: Inactive = Inactive.ABSENT) -> list[list[Row]]:
        """The rows as items for `waves`. Each inactive request is an item of its own."""
        rows = self.rows * self.repeats
        items = [list(rows[start : start + self.item_size]) for start in range(0, len(rows), self.item_size)]
        if inactive is not Inactive.ABSENT:
            for idle in self.idle:
                items.insert(idle.position % (len(items) + 1), [idle.row(inactive)])
        return items

    def lines(self) -> list[str]:
        lines = [
            str(self.setup),
            *map(str, self.lessons),
            f"requests {show(self.rows)}",
            *map(str, self.idle),
        ]
        if self.budget:
            lines.append(str(self.budget))
        if (self.repeats, self.item_size, self.wave_rate_bytes) != (1, 1, None):
            lines.append(f"for waves: {self.repeats} times over, {self.item_size} to an item")
            if self.wave_rate_bytes:
                lines[-1] += f", each wave observed at {self.wave_rate_bytes} bytes a token"
        if self.order:
            lines.append(f"again in the order {list(self.order)}")
        rows = self.rows
        for number, growth in enumerate(self.growth, 1):
            rows = growth(rows)
            lines.append(f"{number}. {growth.how}: {show(rows)}")
        return lines


@dataclass(frozen=True)
class Cluster:
    """One mix for each rank. A rank in `starved` has a budget of 0; one in `idle` has only inactive items."""

    ranks: tuple[Mix, ...]
    starved: tuple[int, ...] = ()
    idle: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        require(len(self.ranks) >= 2, "a cluster needs two ranks")

    def lines(self) -> list[str]:
        lines = [f"rank {rank}: {line}" for rank, mix in enumerate(self.ranks) for line in mix.lines()]
        lines += [f"rank {rank} has a budget of 0" for rank in self.starved]
        return lines + [f"rank {rank} keeps only its inactive requests" for rank in self.idle]


@dataclass(frozen=True)
class Workload:
    """Lone requests of one kind, whose true memory is their outputs and a fixed amount for each token.

    `kind` is that request at one token. The lengths in `observed` are measured exactly, in that order.
    """

    setup: Setup
    kind: Row
    token_bytes: int
    retained_token_bytes: int
    observed: tuple[int, ...]
    priced: tuple[int, ...] = ()
    retained_observed: bool = True

    def __post_init__(self) -> None:
        self.setup.require_valid([self.kind])
        require(len(self.kind.tokens) == 1, "the kind must have one token")
        require(0 <= self.retained_token_bytes <= self.token_bytes, "a token retains 0 to token_bytes")
        require(
            not (self.kind.no_grad and self.retained_token_bytes), "without gradients no token is retained"
        )
        # A pricing may take a cost that no such model could have for one that is paid only once.
        plausible = self.token_bytes <= 4 * self.usual_token_bytes(self.setup, self.kind)
        require(plausible, "token_bytes must be at most 4 times what is usual for the model")
        require(bool(self.observed), "a workload needs an observation")
        lengths = self.observed + self.priced
        require(all(1 <= n <= 2**20 for n in lengths), "a length must be in 1..2**20")
        require(all(n % self.setup.model.tp == 0 for n in lengths), "a length must be a multiple of TP")

    @staticmethod
    def usual_token_bytes(setup: Setup, kind: Row) -> int:
        """About what a decoder's activations take: 24 hidden vectors, or with gradients 36 for each layer."""
        model = setup.model
        return (24 if kind.no_grad else 36 * model.num_layers) * model.hidden_size * model.dtype_bytes

    def request(self, length: int, *, other_mode: bool = False) -> Row:
        return replace(self.kind, tokens=self.kind.tokens * length, no_grad=self.kind.no_grad != other_mode)

    def peak_bytes(self, length: int) -> int:
        return length * (self.token_bytes + output_bytes(self.setup.model, self.kind))

    def retained_bytes(self, length: int) -> int:
        return length * (self.retained_token_bytes + output_bytes(self.setup.model, self.kind))

    def lines(self) -> list[str]:
        lines = [
            str(self.setup),
            f"in truth a token takes {self.peak_bytes(1)} bytes and retains {self.retained_bytes(1)}",
        ]
        for length in self.observed:
            retained_bytes = self.retained_bytes(length) if self.retained_observed else None
            lines.append(str(Observation((self.request(length),), self.peak_bytes(length), retained_bytes)))
        return lines + [f"price {show([self.request(length)])}" for length in self.priced]
