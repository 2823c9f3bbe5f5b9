"""Turns a group's packed hidden states into each request's outputs."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from ..planner import PackedGroup
from .head import Head
from .tree import upload

IGNORED_LABEL = -100


class TopK(NamedTuple):
    """[n, k] each, likeliest first."""

    logprobs: torch.Tensor
    tokens: torch.Tensor


@dataclass(frozen=True, eq=False)
class Output:
    """What a request of n tokens asked for; the rest is None, so an inactive request's output is empty.

    target_logprobs: [n] or [n, m], 0 where the label is -100. logits: [n, V]. hidden_states: [n, H].
    """

    target_logprobs: torch.Tensor | None = None
    top_k: TopK | None = None
    logits: torch.Tensor | None = None
    hidden_states: torch.Tensor | None = None


def read_labels(group: PackedGroup, vocab_size: int) -> dict[int, torch.Tensor]:
    """Checked labels on the host, by place in the group. On a GPU, one out of range would go unnoticed."""
    labels: dict[int, torch.Tensor] = {}
    for place, (request, outputs) in enumerate(zip(group.requests, group._outputs, strict=True)):
        if not outputs.targets:
            continue
        given = request.target_tokens
        ids = (given if isinstance(given, torch.Tensor) else torch.tensor(np.array(given))).to(
            "cpu", torch.int64
        )
        wrong = ids[(ids != IGNORED_LABEL) & ((ids < 0) | (ids >= vocab_size))]
        if len(wrong):
            raise ValueError(
                f"request {group.request_indices[place]}: target_tokens holds {int(wrong[0])}, "
                f"which is neither in 0..{vocab_size - 1} nor {IGNORED_LABEL}"
            )
        labels[place] = ids.reshape(len(group.rows[place]), *outputs.label_shape)
    return labels


def group_outputs(
    group: PackedGroup, labels: dict[int, torch.Tensor], hidden: torch.Tensor, head: Head
) -> list[Output]:
    """hidden: [packed_tokens, H]. The result is parallel to `group.request_indices`."""
    fields: list[dict[str, Any]] = [{} for _ in group.rows]
    wanted = list(enumerate(group._outputs))
    for place, states in _gathered(group, hidden, [place for place, asks in wanted if asks.hidden_states]):
        fields[place]["hidden_states"] = states
    device_type = hidden.device.type
    autocast = torch.is_autocast_enabled(device_type)
    hidden = hidden.to(torch.get_autocast_dtype(device_type) if autocast else head.weight.dtype)
    hidden = hidden.to(head.weight.device)
    for place, logprobs in _target_logprobs(group, labels, hidden, head):
        fields[place]["target_logprobs"] = logprobs
    for k in sorted({asks.top_k for _, asks in wanted} - {0}):
        for place, top in _top_k(
            group, [place for place, asks in wanted if asks.top_k == k], k, hidden, head
        ):
            fields[place]["top_k"] = top
    for place, states in _gathered(group, hidden, [place for place, asks in wanted if asks.logits]):
        fields[place]["logits"] = head.logits(states)
    return [Output(**values) for values in fields]


def _gathered(group: PackedGroup, packed: torch.Tensor, places: list[int]) -> list[tuple[int, torch.Tensor]]:
    """One gather for all: a gather for each would build a packed-size gradient for each."""
    if not places:
        return []
    rows = [group.rows[place] for place in places]
    return list(zip(places, _pieces(packed[upload(torch.cat(rows), packed.device)], rows), strict=True))


def _pieces(joined: torch.Tensor, like: list[torch.Tensor]) -> tuple[torch.Tensor, ...]:
    """Callers may change a piece in place, which is sound because `joined` is never used again."""
    return joined.unsafe_split_with_sizes([part.numel() for part in like])


def _target_logprobs(
    group: PackedGroup, labels: dict[int, torch.Tensor], hidden: torch.Tensor, head: Head
) -> list[tuple[int, torch.Tensor]]:
    if not labels:
        return []
    tokens = torch.cat([ids.reshape(-1) for ids in labels.values()])
    rows = torch.cat([group.rows[place].repeat_interleave(ids[0].numel()) for place, ids in labels.items()])
    # Ignored labels all point at row 0, so that a prompt is not projected for nothing.
    distinct, places = torch.where(tokens >= 0, rows, 0).unique(return_inverse=True)
    device = hidden.device
    logprobs = head.logprobs(hidden[upload(distinct, device)], upload(places, device), upload(tokens, device))
    pieces = _pieces(logprobs, list(labels.values()))
    return [
        (place, piece.view(ids.shape)) for (place, ids), piece in zip(labels.items(), pieces, strict=True)
    ]


def _top_k(
    group: PackedGroup, places: list[int], k: int, hidden: torch.Tensor, head: Head
) -> list[tuple[int, TopK]]:
    rows = [group.rows[place] for place in places]
    distinct, spread = (upload(part, hidden.device) for part in torch.cat(rows).unique(return_inverse=True))
    states = hidden[distinct]
    tokens = head.top_tokens(states, k)
    owners = torch.arange(len(states), device=hidden.device).repeat_interleave(k)
    logprobs, order = head.logprobs(states, owners, tokens.view(-1)).view(-1, k).sort(descending=True)
    tops = map(TopK, _pieces(logprobs[spread], rows), _pieces(tokens.gather(1, order)[spread], rows))
    return list(zip(places, tops, strict=True))
