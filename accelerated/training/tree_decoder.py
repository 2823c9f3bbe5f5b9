"""Runs a group as one row that holds its prefix tree, with tree attention in the place of the model's."""

from contextlib import nullcontext
from functools import partial
from typing import Any

import torch

from ..planner import PackedGroup
from . import attention, trial
from .decoder import Decoder, OutputLayer
from .lengths import Lengths, mask_limits
from .refusals import (
    cannot_share,
    check_attention,
    check_layer_types,
    check_layers,
    check_noise,
    check_position_scale,
)
from .tree import Tree, upload


class TreeDecoder(Decoder):
    share_prefixes = True

    def check_set_up(self) -> None:
        super().check_set_up()
        check_noise(self._name, self._model.get_input_embeddings())

    def _forward(self, group: PackedGroup, at_output_layer: OutputLayer) -> torch.Tensor:
        device = self.wrapped.device()
        this = attention.Pass(Tree(group, device), flex=device.type == "cuda")
        return self._call_with_tree(self.wrapped.root, this, group.tokens, group.positions, at_output_layer)

    def _call_with_tree(
        self,
        root: Any,
        this: attention.Pass,
        tokens: torch.Tensor,
        positions: torch.Tensor,
        at_output_layer: OutputLayer,
    ) -> torch.Tensor:
        device = self.wrapped.device()
        with (
            attention.selected(self._config),
            # Only where it is needed, because the hook breaks a compiled model's graph.
            attention.handed_to(self._body, this) if self._root_drops_keywords else nullcontext(),
        ):
            return self._call(
                root,
                at_output_layer,
                input_ids=upload(tokens[None], device),
                position_ids=upload(positions[None], device),
                **{attention.NAME: this},
            )

    def _try(self, root: Any) -> Lengths:
        check_layers(self._name, self._model, self._body)
        check_layer_types(self._name, self._config)
        self._root_drops_keywords = True  # until the trial shows otherwise
        group = trial.tiny_group(self.shape, grad_enabled=False, logits=True)
        this = attention.Pass(Tree(group, self.wrapped.device()), flex=False)

        def at(positions: torch.Tensor) -> trial.Result:
            return self._both_ways(group, partial(self._call_with_tree, root, this, group.tokens, positions))

        with trial.Trial(self._name, root, self.shape, self.wrapped.device()) as tried:
            try:
                result, moved = at(group.positions), at(group.positions.flip(0))
            except torch.OutOfMemoryError:
                raise
            except (TypeError, LookupError, AttributeError, RuntimeError) as error:
                cause = f"it takes no custom attention and positions ({error!r})"
                raise cannot_share(self._name, cause) from error
        check_attention(self._name, list(this.layers), self.shape.num_layers)
        check_position_scale(self._name, list(this.layers))
        tried.check_output_layer(result)
        # Wrong positions can move the logits by less than 16-bit rounding may, so this gets no allowance.
        if torch.equal(result.packed, moved.packed):
            tried.check_layers(result, "it ignores position_ids", allow_16_bits=False)
        tried.check_layers(result, "its layers see more than a token's own row and position")

        self._root_drops_keywords = this.dropped_by_root
        for layer in this.layers:
            attention.follow_recomputation(layer)
        return Lengths(self._config, mask_limits(self._config, windowed=any(this.layers.values())))
