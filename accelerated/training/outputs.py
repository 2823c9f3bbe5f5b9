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
    askers = {
        k: [place for place, asks in wanted if asks.top_k == k] for k in {a.top_k for _, a in wanted} - {0}
    }
    likeliest = {k: _likeliest(group, askers[k], k, hidden, head) for k in sorted(askers)}
    labelled = [_labelled(group.rows[place], ids) for place, ids in labels.items()]
    scores = iter(_score([*labelled, *likeliest.values()], hidden, head))
    for place, ids in labels.items():
        fields[place]["target_logprobs"] = next(scores).view(ids.shape)
    for k, choice in likeliest.items():
        for place, top in zip(askers[k], _top_k(group, askers[k], choice, next(scores)), strict=True):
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


class _Choice(NamedTuple):
    """Tokens to score. rows: [n] packed rows, on the host. tokens: [n, m]."""

    rows: torch.Tensor
    tokens: torch.Tensor


def _labelled(rows: torch.Tensor, ids: torch.Tensor) -> _Choice:
    tokens = ids.reshape(len(rows), -1)
    # Ignored positions all point at row 0, so that a prompt is not projected for nothing.
    return _Choice(torch.where((tokens >= 0).any(dim=1), rows, 0), tokens)


def _likeliest(group: PackedGroup, places: list[int], k: int, hidden: torch.Tensor, head: Head) -> _Choice:
    rows = torch.cat([group.rows[place] for place in places]).unique()
    return _Choice(rows, head.top_tokens(hidden[upload(rows, hidden.device)], k))


def _score(choices: list[_Choice], hidden: torch.Tensor, head: Head) -> tuple[torch.Tensor, ...]:
    """Each choice's log-probabilities, flat. One pass for all: a pass costs a gradient of the weight."""
    if not choices:
        return ()
    device = hidden.device
    distinct, places = torch.cat([choice.rows for choice in choices]).unique(return_inverse=True)
    widths = torch.cat([torch.full_like(choice.rows, choice.tokens.shape[1]) for choice in choices])
    tokens = torch.cat([choice.tokens.reshape(-1).to(device, non_blocking=True) for choice in choices])
    owners = upload(places, device).repeat_interleave(upload(widths, device), output_size=len(tokens))
    logprobs = head.logprobs(hidden[upload(distinct, device)], owners, tokens)
    return _pieces(logprobs, [choice.tokens for choice in choices])


def _top_k(group: PackedGroup, places: list[int], choice: _Choice, scores: torch.Tensor) -> list[TopK]:
    rows = [group.rows[place] for place in places]
    spread = upload(torch.searchsorted(choice.rows, torch.cat(rows)), scores.device)
    logprobs, order = scores.view(choice.tokens.shape).sort(descending=True)
    tokens = choice.tokens.gather(1, order)
    return list(map(TopK, _pieces(logprobs[spread], rows), _pieces(tokens[spread], rows)))
