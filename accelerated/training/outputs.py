"""Turns a group's packed hidden states into each request's outputs."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from ..planner import PackedGroup
from ..planner.intake import temperature_of
from .head import Distributions, Head
from .logits import whole_logits
from .softmax import Pairs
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
    entropy: [n], in nats. Log-probabilities, top-k and entropy are at the request's temperature.
    """

    target_logprobs: torch.Tensor | None = None
    top_k: TopK | None = None
    logits: torch.Tensor | None = None
    hidden_states: torch.Tensor | None = None
    entropy: torch.Tensor | None = None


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
    gathered = dict(_gathered(group, hidden, [place for place, asks in wanted if asks.logits]))
    tables, head = whole_logits(head, list(gathered.values()))
    askers: dict[tuple[int, float], list[int]] = {}
    for place, asks in wanted:
        if asks.top_k:
            askers.setdefault((asks.top_k, temperature_of(group.requests[place])), []).append(place)
    likeliest = [_likeliest(group, places, hidden, head) for places in askers.values()]
    labelled = [_labelled(group, place, ids) for place, ids in labels.items()]
    spreads = {place: _no_tokens(group, place) for place, asks in wanted if asks.entropy}
    scores = iter(_score(labelled + likeliest, list(spreads.values()), hidden, head))
    for place, ids in labels.items():
        fields[place]["target_logprobs"] = next(scores).view(ids.shape)
    for places, choice in zip(askers.values(), likeliest, strict=True):
        for place, top in zip(places, _top_k(group, places, choice, next(scores)), strict=True):
            fields[place]["top_k"] = top
    for place in spreads:
        fields[place]["entropy"] = next(scores)
    for place, logits in zip(gathered, tables, strict=True):
        fields[place]["logits"] = logits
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
    """Tokens to score at one temperature. rows: [n] packed rows, on the host. tokens: [n, m]."""

    rows: torch.Tensor
    temperature: float
    tokens: torch.Tensor


def _labelled(group: PackedGroup, place: int, ids: torch.Tensor) -> _Choice:
    rows = group.rows[place]
    tokens = ids.reshape(len(rows), -1)
    # Ignored positions all point at row 0, so that a prompt is not projected for nothing.
    return _Choice(
        torch.where((tokens >= 0).any(dim=1), rows, 0), temperature_of(group.requests[place]), tokens
    )


def _likeliest(group: PackedGroup, places: list[int], hidden: torch.Tensor, head: Head) -> _Choice:
    """For requests that agree on k and on the temperature."""
    k, temperature = group._outputs[places[0]].top_k, temperature_of(group.requests[places[0]])
    rows = torch.cat([group.rows[place] for place in places]).unique()
    return _Choice(rows, temperature, head.top_tokens(hidden[upload(rows, hidden.device)], k))


def _no_tokens(group: PackedGroup, place: int) -> _Choice:
    rows = group.rows[place]
    return _Choice(rows, temperature_of(group.requests[place]), rows.new_empty(len(rows), 0))


def _score(
    choices: list[_Choice], spreads: list[_Choice], hidden: torch.Tensor, head: Head
) -> list[torch.Tensor]:
    """The log-probabilities of each of `choices`, flat, and then the entropies at each of `spreads`.

    One pass for all: a pass costs a gradient of the weight.
    """
    every, device = choices + spreads, hidden.device
    if not every:
        return []
    distributions, numbers = _distributions(every, len(hidden), device)
    widths = torch.cat([torch.full_like(choice.rows, choice.tokens.shape[1]) for choice in every])
    tokens = torch.cat([choice.tokens.reshape(-1).to(device, non_blocking=True) for choice in every])
    owners = numbers.repeat_interleave(upload(widths, device), output_size=len(tokens))
    logprobs, entropies = head.score(hidden, distributions, Pairs(owners, tokens), entropy=bool(spreads))
    scores = list(_pieces(logprobs, [choice.tokens for choice in choices]))
    if entropies is not None:
        rows = [spread.rows for spread in spreads]
        scores += _pieces(entropies[numbers[-sum(map(len, rows)) :]], rows)
    return scores


def _distributions(
    choices: list[_Choice], packed_tokens: int, device: torch.device
) -> tuple[Distributions, torch.Tensor]:
    """The distinct combinations of a row and a temperature, and which of them each chosen row is."""
    temperatures, kinds = np.unique([choice.temperature for choice in choices], return_inverse=True)
    keys = [choice.rows.numpy() + kind * packed_tokens for choice, kind in zip(choices, kinds, strict=True)]
    distinct, numbers = np.unique(np.concatenate(keys), return_inverse=True)
    kinds, sources = np.divmod(distinct, packed_tokens)
    distributions = Distributions(upload(sources, device), upload(temperatures[kinds], device))
    return distributions, upload(numbers, device)


def _top_k(group: PackedGroup, places: list[int], choice: _Choice, scores: torch.Tensor) -> list[TopK]:
    rows = [group.rows[place] for place in places]
    spread = upload(torch.searchsorted(choice.rows, torch.cat(rows)), scores.device)
    logprobs, order = scores.view(choice.tokens.shape).sort(descending=True)
    tokens = choice.tokens.gather(1, order)
    return list(map(TopK, _pieces(logprobs[spread], rows), _pieces(tokens[spread], rows)))
