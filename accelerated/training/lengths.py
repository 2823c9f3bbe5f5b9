"""Where a model's behaviour depends on a row's length, which in a pack would be the longest row's."""

import math
from bisect import bisect_left, insort
from dataclasses import replace
from typing import Any

import torch

from ..planner import PackedGroup
from .refusals import UNSHARED_HINT


def mask_limits(config: Any, *, windowed: bool) -> dict[str, int | None]:
    """Past these lengths a model needs a mask that its layers do not ask tree attention for."""
    limits = {"attention_chunk_size": getattr(config, "attention_chunk_size", None)}
    layer_types = getattr(config, "layer_types", None) or ["sliding_attention"]
    if not windowed and "sliding_attention" in layer_types:
        limits["sliding_window"] = getattr(config, "sliding_window", None)
    return limits


class Lengths:
    """max_tokens: the longest row that runs as it does alone. limit: the same in words, with its cause."""

    def __init__(self, config: Any, masks: dict[str, int | None]) -> None:
        ropes, limits = _ropes(config), dict(masks)
        # Past this Doge keeps only its best keys, and which of two equal ones depends on the padding.
        limits["keep_window_size"] = getattr(config, "keep_window_size", None)
        positions = getattr(config, "max_position_embeddings", None)
        if not ropes:
            limits["max_position_embeddings"] = positions
        self._switches = sorted(
            rope["original_max_position_embeddings"]
            for rope in ropes
            if rope.get("rope_type") == "longrope" or "long_mscale" in rope
        )
        if positions and any("dynamic" in rope.get("rope_type", "") for rope in ropes):
            limits["max_position_embeddings, past which dynamic RoPE differs for every length"] = positions
            # A row of just that length keeps the RoPE of an earlier, longer call. A shorter one resets it.
            insort(self._switches, positions - 1)
        self.max_tokens, setting = min(
            ((tokens, name) for name, tokens in limits.items() if tokens), default=(math.inf, "")
        )
        self.limit = f"{self.max_tokens} (its {setting})" + (f". {UNSHARED_HINT}" if setting in masks else "")

    def divide(self, group: PackedGroup) -> list[PackedGroup]:
        """The group as one forward for each RoPE that its rows take. A prefix that both hold runs twice."""
        sides: dict[int, list[int]] = {}
        for place, rows in enumerate(group.rows):
            sides.setdefault(bisect_left(self._switches, len(rows)), []).append(place)
        return [group] if len(sides) == 1 else [_part(group, places) for places in sides.values()]


def _ropes(config: Any) -> list[dict[str, Any]]:
    """The model's RoPE settings, or those of each type of layer."""
    settings = getattr(config, "rope_parameters", None)
    if not settings:
        return []
    return [each for each in settings.values() if isinstance(each, dict)] or [settings]


def _part(group: PackedGroup, places: list[int]) -> PackedGroup:
    """Some of the group's requests. Their rows hold all their ancestors, so the order stays depth-first."""
    kept = torch.cat([group.rows[place] for place in places]).unique()
    parents = group.parents[kept]
    return replace(
        group,
        request_indices=tuple(group.request_indices[place] for place in places),
        packed_tokens=len(kept),
        tokens=group.tokens[kept],
        positions=group.positions[kept],
        parents=torch.where(parents < 0, -1, torch.searchsorted(kept, parents)),
        rows=tuple(torch.searchsorted(kept, group.rows[place]) for place in places),
        requests=tuple(group.requests[place] for place in places),
        _outputs=tuple(group._outputs[place] for place in places),
    )
