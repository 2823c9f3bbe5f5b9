"""What a request is, whether it takes part, and what a set of requests adds up to."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch

from .checks import flag, whole

Tokens = torch.Tensor | np.ndarray | Sequence[int]
GroupKey = tuple[str | None, bool]  # checkpoint, gradients enabled

TOKEN_BYTES = 8
LOGPROB_BYTES = 4
ENTROPY_BYTES = 4
TOP_K_ENTRY_BYTES = 12  # a float32 log-probability and an int64 token


@dataclass(frozen=True)
class ModelShape:
    """The sizes that memory depends on. `vocab_size` is the padded vocabulary.

    `recompute` says that the backward recomputes each layer. It only lowers the unmeasured estimate.
    Without `share_prefixes`, a group runs as a table of whole rows, each padded to the longest.
    In a mixture of experts, a token passes through `experts_per_token` of a layer's `num_experts`, each an
    MLP that is `expert_size` wide. They change only what is assumed where nothing was measured.
    """

    hidden_size: int
    num_layers: int
    vocab_size: int
    dtype_bytes: int
    recompute: bool = field(default=False, kw_only=True)
    share_prefixes: bool = field(default=True, kw_only=True)
    num_experts: int = field(default=0, kw_only=True)
    experts_per_token: int = field(default=0, kw_only=True)
    expert_size: int = field(default=0, kw_only=True)

    def __post_init__(self) -> None:
        for name in ("hidden_size", "num_layers", "vocab_size", "dtype_bytes"):
            object.__setattr__(self, name, whole(name, getattr(self, name), least=1, most=2**31))
        for name in ("recompute", "share_prefixes"):
            flag(name, getattr(self, name))
        experts = ("num_experts", "experts_per_token", "expert_size")
        for name in experts:
            object.__setattr__(self, name, whole(name, getattr(self, name), least=0, most=2**31))
        missing = [name for name in experts if getattr(self, name) == 0]
        if 0 < len(missing) < len(experts):
            raise ValueError(f"{missing[0]} is 0, but a model with experts needs all of {', '.join(experts)}")


@dataclass(frozen=True, eq=False)
class Request:
    """One sequence and the outputs wanted for it. It is checked when it is planned.

    input_tokens: [n] ids. target_tokens: [n] or [n, m] labels, scored at the same position (not shifted);
    -100 is ignored. no_grad: None follows torch's mode at the time of planning. temperature divides the
    logits behind the log-probabilities, top-k and entropy, but not those that `logits` returns.
    """

    input_tokens: Tokens
    target_tokens: Tokens | Sequence[Sequence[int]] | None = None
    top_k: int | None = None
    logits: bool = False
    hidden_states: bool = False
    no_grad: bool | None = None
    checkpoint: str | None = None
    temperature: float = 1.0
    entropy: bool = False


def is_active(request: Request) -> bool:
    """Whether the request asks for anything. The only place that decides it."""
    return bool(
        request.target_tokens is not None
        or request.top_k is not None
        or request.logits
        or request.hidden_states
        or wants_entropy(request)
    )


def wants_entropy(request: Request) -> bool:
    """Any object may stand for a request, and some, such as ART's, have no such field."""
    return bool(getattr(request, "entropy", False))


class Outputs(NamedTuple):
    """What an active request asks for. `label_shape` is one token's labels: () for a single label."""

    targets: bool
    label_shape: tuple[int, ...]
    top_k: int
    logits: bool
    hidden_states: bool
    entropy: bool = False

    def kind(self) -> str:
        parts = [f"target:{self.label_shape or 'single'}"] if self.targets else []
        if self.top_k:
            parts.append(f"topk:{self.top_k}")
        if self.logits:
            parts.append("logits")
        if self.hidden_states:
            parts.append("hidden")
        if self.entropy:
            parts.append("entropy")
        return "+".join(parts)

    def bytes_per_token(self, shape: ModelShape) -> int:
        labels = int(self.targets)
        for size in self.label_shape:
            labels *= size
        return (
            labels * LOGPROB_BYTES
            + self.top_k * TOP_K_ENTRY_BYTES
            + self.logits * shape.vocab_size * shape.dtype_bytes
            + self.hidden_states * shape.hidden_size * shape.dtype_bytes
            + self.entropy * ENTROPY_BYTES
        )

    @property
    def needs_head(self) -> bool:
        return self.targets or self.top_k > 0 or self.logits or self.entropy


@dataclass(slots=True)
class Row:
    """An active request, checked. `key` copies its tokens as int64, so that equal prefixes sort together."""

    index: int
    request: Any
    group: GroupKey
    outputs: Outputs
    length: int
    key: bytes = b""


class Call(NamedTuple):
    """The active rows of a call, and the length of every request, active or not."""

    rows: list[Row]
    lengths: list[int]

    def inactive(self) -> list[int]:
        active = {row.index for row in self.rows}
        return [index for index in range(len(self.lengths)) if index not in active]


class Share(NamedTuple):
    """One grad mode's part of a load. No field falls when a token, a row or an output is added."""

    live_tokens: int  # packed tokens whose activations are held at one time
    output_bytes: int
    head_tokens: int  # at most this many of them pass through the output layer


class Load(NamedTuple):
    """All that a price may depend on. Inactive requests have no way into it."""

    packed_tokens: int
    active_tokens: int
    output_bytes: int
    group_counts: tuple[int, int]  # without gradients, with gradients
    outputs: frozenset[Outputs]
    no_grad: Share
    grad: Share


def padded(tokens: int, tp: int) -> int:
    return -(-tokens // tp) * tp


class Tally:
    """Adds rows up into a load, in constant time a row."""

    def __init__(self, shape: ModelShape, tp: int) -> None:
        self._shape = shape
        self._tp = tp
        self._group_tokens: dict[GroupKey, int] = {}
        self._tables: dict[GroupKey, tuple[int, int]] = {}  # without sharing: the rows, and the longest
        self._outputs: set[Outputs] = set()
        self._packed_tokens = 0
        self._active_tokens = 0
        # Indexed by whether gradients are enabled.
        self._group_counts = [0, 0]
        self._live_tokens = [0, 0]
        self._output_bytes = [0, 0]
        self._head_tokens = [0, 0]

    def add(self, group: GroupKey, outputs: Outputs, lengths: Sequence[int], shared_tokens: int) -> None:
        """Count rows of these lengths, in which `shared_tokens` repeat a prefix that the group holds."""
        grad, tokens = group[1], sum(lengths)
        before = self._group_tokens.get(group, 0)
        if self._shape.share_prefixes:
            after = before + tokens - shared_tokens
        else:
            # One forward for each length would waste less, but its memory would not be linear in any count.
            rows, longest = self._tables.get(group, (0, 0))
            rows, longest = self._tables[group] = rows + len(lengths), max(longest, *lengths)
            after = rows * longest
        self._group_tokens[group] = after
        width = padded(after, self._tp)
        growth = width - padded(before, self._tp)
        self._packed_tokens += growth
        self._active_tokens += tokens
        self._outputs.add(outputs)
        self._group_counts[grad] += before == 0
        self._output_bytes[grad] += tokens * outputs.bytes_per_token(self._shape)
        self._head_tokens[grad] += tokens * outputs.needs_head
        # Groups run in turn. Graphs pile up; without one, only the widest group's activations count.
        live = self._live_tokens[grad]
        self._live_tokens[grad] = live + growth if grad else max(live, width)

    def load(self) -> Load:
        no_grad, grad = (
            Share(live, output_bytes, min(live, head))
            for live, output_bytes, head in zip(
                self._live_tokens, self._output_bytes, self._head_tokens, strict=True
            )
        )
        return Load(
            self._packed_tokens,
            self._active_tokens,
            no_grad.output_bytes + grad.output_bytes,
            (self._group_counts[0], self._group_counts[1]),
            frozenset(self._outputs),
            no_grad,
            grad,
        )
