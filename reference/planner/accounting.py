"""Which requests take part, and how many tokens and output bytes they come to."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple


@dataclass(frozen=True)
class Model:
    hidden_size: int = 8
    num_layers: int = 4
    vocab_size: int = 32
    dtype_bytes: int = 2
    tp: int = 1


@dataclass(frozen=True)
class Row:
    """One request. `labels` is 0 for no targets, 1 for shape [n] and m > 1 for shape [n, m]."""

    tokens: tuple[int, ...]
    labels: int = 0
    top_k: int | None = None
    logits: bool = False
    hidden_states: bool = False
    no_grad: bool = False
    checkpoint: str | None = None
    temperature: float = 1.0
    entropy: bool = False

    @property
    def active(self) -> bool:
        return self.labels > 0 or self.top_k is not None or self.logits or self.hidden_states or self.entropy

    @property
    def kind(self) -> str:
        parts = {
            "target:single": self.labels == 1,
            f"target:({self.labels},)": self.labels > 1,
            f"topk:{self.top_k}": self.top_k is not None,
            "logits": self.logits,
            "hidden": self.hidden_states,
            "entropy": self.entropy,
        }
        return "+".join(name for name, applies in parts.items() if applies)


class Group(NamedTuple):
    checkpoint: str | None
    grad_enabled: bool
    request_indices: tuple[int, ...]
    packed_tokens: int


class Account(NamedTuple):
    groups: frozenset[Group]
    kinds: frozenset[str]
    packed_tokens: int
    active_tokens: int
    logical_tokens: int
    output_bytes: int


def output_bytes(model: Model, row: Row) -> int:
    per_token = 4 * row.labels + 12 * (row.top_k or 0) + 4 * row.entropy
    per_token += model.vocab_size * model.dtype_bytes if row.logits else 0
    per_token += model.hidden_size * model.dtype_bytes if row.hidden_states else 0
    return len(row.tokens) * per_token


def packed_tokens(model: Model, rows: Sequence[Row]) -> int:
    """One group's distinct non-empty prefixes, rounded up to a multiple of TP."""
    prefixes = {row.tokens[:end] for row in rows for end in range(1, len(row.tokens) + 1)}
    return -(-len(prefixes) // model.tp) * model.tp


def account(model: Model, rows: Sequence[Row]) -> Account:
    members: dict[tuple[str | None, bool], list[int]] = {}
    for index, row in enumerate(rows):
        if row.active:
            members.setdefault((row.checkpoint, not row.no_grad), []).append(index)
    groups = frozenset(
        Group(checkpoint, grad_enabled, tuple(indices), packed_tokens(model, [rows[i] for i in indices]))
        for (checkpoint, grad_enabled), indices in members.items()
    )
    return Account(
        groups=groups,
        kinds=frozenset(row.kind for row in rows if row.active),
        packed_tokens=sum(group.packed_tokens for group in groups),
        active_tokens=sum(len(row.tokens) for row in rows if row.active),
        logical_tokens=sum(len(row.tokens) for row in rows),
        output_bytes=sum(output_bytes(model, row) for row in rows),
    )
