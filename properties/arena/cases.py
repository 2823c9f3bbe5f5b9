"""The cases of the arena and tree laws."""

import math
from dataclasses import dataclass, fields, replace
from typing import Any, Literal

from ..law import require

Tokens = tuple[int, ...]


def _spell(tokens: Tokens) -> str:
    return " ".join(map(str, tokens))


@dataclass(frozen=True)
class PhraseList:
    """The arguments of `BoostingTree.from_token_ids`, less the vocabulary size."""

    phrases: tuple[Tokens, ...]
    scores: tuple[float, ...] | None = None
    scoring: Literal["exact", "nemo"] = "exact"
    context_score: float = 1.0
    depth_scaling: float = 2.0
    unk_score: float = 0.0
    final_eos_score: float = 1.0
    uniform_weights: bool = False

    def __post_init__(self) -> None:
        require(self.scores is None or len(self.scores) == len(self.phrases), "one score for each phrase")
        numbers = (self.context_score, self.depth_scaling, self.unk_score, self.final_eos_score)
        require(all(map(math.isfinite, (*numbers, *(self.scores or ())))), "scores must be finite")

    def options(self) -> dict[str, Any]:
        """The keyword arguments that differ from the defaults."""
        return {f.name: value for f in fields(self)[1:] if (value := getattr(self, f.name)) != f.default}

    def fits(self, vocab_size: int) -> bool:
        return all(0 <= token < vocab_size for phrase in self.phrases for token in phrase)

    def under(self, scoring: Literal["exact", "nemo"]) -> "PhraseList":
        if scoring == "nemo":
            return replace(self, scoring=scoring)
        return PhraseList(self.phrases, self.scores, scoring, self.context_score, self.depth_scaling)

    def __str__(self) -> str:
        options = "".join(f", {name}={value}" for name, value in self.options().items())
        more = f"; and {len(self.phrases) - 10} more" if len(self.phrases) > 10 else ""
        return f"[{'; '.join(map(_spell, self.phrases[:10]))}{more}]{options}"


@dataclass(frozen=True)
class Add:
    phrases: PhraseList
    alpha: float = 1.0
    op: Literal["add"] = "add"

    def __post_init__(self) -> None:
        require(abs(self.alpha) < 3.4e38, "alpha must be finite in float32")

    def __str__(self) -> str:
        return f"add {self.phrases}" + (f", alpha={self.alpha}" if self.alpha != 1 else "")


@dataclass(frozen=True)
class Remove:
    """`index` counts the live models from the oldest, modulo their number."""

    index: int = 0
    op: Literal["remove"] = "remove"

    def __str__(self) -> str:
        return f"remove live model {self.index}"


@dataclass(frozen=True)
class Compact:
    op: Literal["compact"] = "compact"

    def __str__(self) -> str:
        return "compact"


@dataclass(frozen=True)
class Reserve:
    models: int = 0
    states: int = 0
    arcs: int = 0
    op: Literal["reserve"] = "reserve"

    def __post_init__(self) -> None:
        require(min(self.models, self.states, self.arcs) >= 0, "a reserve cannot be negative")

    def __str__(self) -> str:
        return f"reserve {self.models} models, {self.states} states, {self.arcs} arcs"


BadCall = Literal[
    "remove id -1",
    "remove an unissued id",
    "remove a freed id",
    "remove by tensor, then by int",
    "add with alpha=None",
    "add with alpha=nan",
    "add with another vocabulary",
]


@dataclass(frozen=True)
class Refuse:
    call: BadCall
    index: int = 0
    op: Literal["refuse"] = "refuse"

    def __str__(self) -> str:
        return f"try to {self.call}"

    def valid_part(self) -> tuple[Remove, ...]:
        return (Remove(self.index),) if self.call == "remove by tensor, then by int" else ()


@dataclass(frozen=True)
class Reload:
    """Save, and go on in another arena, which held `junk_models` of its own before it loaded."""

    junk_models: int = 0
    op: Literal["reload"] = "reload"

    def __str__(self) -> str:
        target = f"an arena that holds {self.junk_models} other models" if self.junk_models else "a new arena"
        return f"save, and load into {target}"


Step = Add | Remove | Compact | Reserve | Refuse | Reload


_INPUTS = ("states", "model ids", "tokens", "logits")


@dataclass(frozen=True)
class Form:
    """How a batch lies in memory. The bits and strides are of states, model ids, tokens and logits."""

    bits: tuple[Literal[8, 16, 32, 64], Literal[8, 16, 32, 64], Literal[8, 16, 32, 64]] = (64, 64, 64)
    strides: tuple[int, int, int, int] = (1, 1, 1, 1)

    def __post_init__(self) -> None:
        require(min(self.strides) >= 1, "strides must be positive")

    def __str__(self) -> str:
        bits = (f"int{bits} {name}" for name, bits in zip(_INPUTS, self.bits, strict=False) if bits != 64)
        strides = (
            f"{name} with stride {step}"
            for name, step in zip(_INPUTS, self.strides, strict=True)
            if step != 1
        )
        return ", ".join([*bits, *strides])


@dataclass(frozen=True)
class History:
    """Steps on one arena, and how it is queried: after each step, or without `watch` after the last."""

    vocab_size: int
    steps: tuple[Step, ...]
    eos_id: int | None = None
    form: Form = Form()
    headroom_bytes: int | None = None
    watch: bool = True

    def __post_init__(self) -> None:
        require(self.vocab_size >= 1, "vocab_size must be positive")
        require(self.eos_id is None or 0 <= self.eos_id < self.vocab_size, "eos_id must be in the vocabulary")
        lists = (step.phrases for step in self.steps if isinstance(step, Add))
        require(all(phrases.fits(self.vocab_size) for phrases in lists), "tokens must be in the vocabulary")

    def without_refusals(self) -> "History":
        parts = (step.valid_part() if isinstance(step, Refuse) else (step,) for step in self.steps)
        return replace(self, steps=tuple(step for part in parts for step in part))

    def without_reloads(self) -> "History":
        return replace(self, steps=tuple(step for step in self.steps if not isinstance(step, Reload)))

    def lines(self) -> list[str]:
        setup = [f"vocabulary of {self.vocab_size}"]
        if self.eos_id is not None:
            setup.append(f"eos_id={self.eos_id}")
        if self.headroom_bytes is not None:
            setup.append(f"may grow by {self.headroom_bytes} bytes")
        if self.form != Form():
            setup.append(str(self.form))
        return [", ".join(setup), *(f"{number}. {step}" for number, step in enumerate(self.steps, 1))]


@dataclass(frozen=True)
class Listing:
    """A phrase list and a text. The vocabulary's last token is in no phrase, so it ends any match."""

    vocab_size: int
    phrases: PhraseList
    text: Tokens = ()
    order: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        require(any(self.phrases.phrases), "the list needs a phrase")
        require(self.phrases.fits(self.vocab_size - 1), "the last token must be in no phrase")
        require(all(0 <= token < self.vocab_size for token in self.text), "tokens must be in the vocabulary")
        whole = not self.order or set(self.order) == set(range(len(self.phrases.phrases)))
        require(whole, "the order must name every phrase")

    def pick(self, indices: tuple[int, ...]) -> PhraseList:
        phrases, scores = self.phrases.phrases, self.phrases.scores
        picked_scores = None if scores is None else tuple(scores[i] for i in indices)
        return replace(self.phrases, phrases=tuple(phrases[i] for i in indices), scores=picked_scores)

    def lines(self) -> list[str]:
        detail = f"against {self.pick(self.order)}" if self.order else f"text {_spell(self.text)}"
        return [f"vocabulary of {self.vocab_size}", f"list {self.phrases}", detail]
