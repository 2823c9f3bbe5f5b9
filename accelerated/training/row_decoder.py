"""Runs a group as a table of whole rows, through the model's own layers, for models that share no prefix."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from ..planner import PackedGroup
from . import trial
from .decoder import Decoder, OutputLayer
from .lengths import Lengths
from .refusals import check_causal, check_padding_is_unseen
from .tree import upload


class RowDecoder(Decoder):
    """Rows are padded on the right, where no causal layer looks. So there is no mask to slow attention."""

    share_prefixes = False

    def _laid_out(self, group: PackedGroup) -> PackedGroup:
        table = pad_sequence([group.tokens[rows] for rows in group.rows], batch_first=True)
        places = torch.arange(table.numel(), device="cpu").view(table.shape)
        positions = places % table.shape[1]
        return replace(
            group,
            packed_tokens=table.numel(),
            tokens=table.flatten(),
            positions=positions.flatten(),
            parents=torch.where(positions > 0, places - 1, -1).flatten(),
            rows=tuple(line[: len(rows)] for line, rows in zip(places, group.rows, strict=True)),
        )

    def _forward(self, group: PackedGroup, at_output_layer: OutputLayer) -> torch.Tensor:
        return self._call_with_table(self.wrapped.root, group, at_output_layer)

    def _call_with_table(self, root: Any, group: PackedGroup, at_output_layer: OutputLayer) -> torch.Tensor:
        table = group.tokens.view(len(group.rows), -1)
        return self._call(root, at_output_layer, input_ids=upload(table, self.wrapped.device()))

    def _try(self, root: Any) -> Lengths:
        check_padding_is_unseen(self._name, self._config)
        group = self._laid_out(trial.tiny_group(self.shape, grad_enabled=False, logits=True))
        with (
            trial.Trial(self._name, root, self.shape, self.wrapped.device()) as tried,
            _attention_reached(self._body) as layers,
        ):
            result = self._both_ways(group, partial(self._call_with_table, root, group))
        # Beside causal layers, one that is not may attend over something else, such as the layers before it.
        some_causal = any(each.is_causal for each in layers)
        check_causal(self._name, [self._config] if some_causal else [self._config, *layers])
        tried.check_output_layer(result)
        tried.check_layers(result, "its layers see the padding after a row, or the other rows")
        return Lengths(self._config, {})


@contextmanager
def _attention_reached(body: torch.nn.Module) -> Iterator[list[Any]]:
    """The layers that ran and say whether they are causal. Cross-attention and a vision tower do not run."""
    reached: list[Any] = []
    with ExitStack() as hooks:
        for layer in body.modules():
            if hasattr(layer, "is_causal"):
                hooks.enter_context(layer.register_forward_pre_hook(lambda each, _: reached.append(each)))
        yield reached
