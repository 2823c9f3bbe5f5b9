"""Runs one packed group on one causal LM, through the model's own root."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, ClassVar

import torch

from ..planner import ModelShape, PackedGroup
from . import configs, trial
from .graphs import Forward, differentiable, tie
from .head import Head
from .lengths import Lengths
from .outputs import Output, group_outputs, read_labels
from .refusals import cannot_run, check_adapters, check_output_layer, explaining_fullgraph
from .wrappers import Wrapped, is_sharded

Labels = dict[int, torch.Tensor]
OutputLayer = Callable[[torch.Tensor], torch.Tensor]


class Decoder(ABC):
    """The root is called as in any forward, so its autocast, compilation and hooks take effect.

    For the length of the call, a function of ours stands in for the output layer's `forward`. There the
    weight is gathered and autocast is on, and the [rows, vocabulary] logits have not yet been built.
    A subclass decides how the requests are given to the layers before that.
    """

    share_prefixes: ClassVar[bool]

    def __init__(self, root: Any) -> None:
        self.wrapped = Wrapped(root)
        self._model, self._name = self.wrapped.model, self.wrapped.name
        self.check_set_up()
        body = self._model.get_decoder()
        # Where the output layer is called `decoder`, transformers takes that for the body.
        self._body = body if hasattr(body, "config") else self._model
        self._config: Any = self._body.config
        layer = self._model.get_output_embeddings()
        self.shape = ModelShape(
            layer.in_features,
            self._config.num_hidden_layers,
            layer.out_features,
            layer.weight.element_size(),
            recompute=_recomputes(self._model),
            share_prefixes=self.share_prefixes,
            **configs.experts(self._config),
        )
        self._enclosing = [each for each in root.modules() if layer in each.modules()]
        self._at_output_layer: OutputLayer | None = None
        # Made once, or a compiled model would compile again for each call's new function.
        self._stand_in = torch.compiler.disable(lambda hidden: self._at_output_layer(hidden))  # pyright: ignore[reportOptionalCall]
        self.try_out()

    def check_set_up(self) -> None:
        """Adapters and hooks can be added at any time, so this is cheap enough for every forward."""
        check_adapters(self._name, self._model)
        check_output_layer(self._name, self._model.get_output_embeddings())
        if is_sharded(self._model) != self.wrapped.sharded:
            raise cannot_run(self._name, "fully_shard was applied after the PackedModel was made")

    def changed(self) -> bool:
        """Whether something that can alter the logits on their way out is new since the trial."""
        return self._ways_out() != self._tried_ways_out

    def _ways_out(self) -> list[Any]:
        layer = self._model.get_output_embeddings()
        return [layer, *((vars(each).get("forward"), *each._forward_hooks) for each in self._enclosing)]

    def check(self, group: PackedGroup) -> Labels:
        """Refuse what would crash a GPU or run wrongly, and return the labels."""
        if group.grad_enabled and torch.is_inference_mode_enabled():
            raise ValueError(f"request {group.request_indices[0]} needs gradients, but inference mode is on")
        known = self._model.get_input_embeddings().weight.shape[0]
        wrong = (group.tokens < 0) | (group.tokens >= known)
        any_wrong = bool(wrong.any())
        for index, rows in zip(group.request_indices, group.rows, strict=True):
            if any_wrong and wrong[rows].any():
                token = int(group.tokens[rows][wrong[rows]][0])
                raise ValueError(f"request {index}: input_tokens holds {token}, outside 0..{known - 1}")
            if len(rows) > self.lengths.max_tokens:
                raise ValueError(
                    f"request {index}: {len(rows)} tokens, but packed {self._name} takes {self.lengths.limit}"
                )
        return read_labels(group, self._model.get_output_embeddings().out_features)

    def run(self, group: PackedGroup, labels: Labels, grad_enabled: bool) -> Forward:
        self.check_set_up()
        group, outputs = self._laid_out(group), []

        def at_output_layer(hidden: torch.Tensor) -> torch.Tensor:
            hidden, head = self._head(hidden, group)
            outputs.extend(group_outputs(group, labels, hidden, head))
            receipt = torch.zeros(1, 1, self.shape.vocab_size, device=head.weight.device)
            if not self.wrapped.groups:
                return receipt
            # Ranks must reduce the same parameters, whichever outputs each of them asked for.
            zeroed = [each for each in (hidden, head.weight, head.bias) if each is not None]
            return tie(receipt, differentiable(outputs), zeroed)

        with (
            torch.set_grad_enabled(grad_enabled),
            nullcontext() if grad_enabled else _apart_from_autocast_cache(),
        ):
            receipt = self._forward(group, at_output_layer)
        if receipt.requires_grad and self.wrapped.groups:
            return Forward(outputs, receipt)
        self.wrapped.reshard()
        return Forward(outputs, None)

    def _laid_out(self, group: PackedGroup) -> PackedGroup:
        """The group with its tokens in the order in which the output layer gets their states."""
        return group

    @abstractmethod
    def _forward(self, group: PackedGroup, at_output_layer: OutputLayer) -> torch.Tensor:
        """Give the root a group that has been laid out, through `_call`."""

    @abstractmethod
    def _try(self, root: Any) -> Lengths:
        """Run the trial, and refuse the model or say which rows it takes."""

    def _call(self, root: Any, at_output_layer: OutputLayer, **inputs: Any) -> torch.Tensor:
        """What the root returns as its logits."""
        calls = []

        def counted(hidden: torch.Tensor) -> torch.Tensor:
            calls.append(hidden.shape)
            if hidden.shape[:-1] != inputs["input_ids"].shape:
                raise cannot_run(self._name, "its output layer is not given one state for each token")
            return at_output_layer(hidden)

        with self._standing_in(counted), explaining_fullgraph(self._name):
            result = root(**inputs, use_cache=False)
        if len(calls) != 1:
            raise cannot_run(self._name, f"its forward calls its output layer {len(calls)} times, not once")
        return result.logits

    @contextmanager
    def _standing_in(self, at_output_layer: OutputLayer) -> Iterator[None]:
        attributes = vars(self._model.get_output_embeddings())
        own = attributes.get("forward")
        attributes["forward"], self._at_output_layer = self._stand_in, at_output_layer
        try:
            yield
        finally:
            self._at_output_layer = None
            if own is None:
                del attributes["forward"]
            else:
                attributes["forward"] = own

    def _head(self, hidden: torch.Tensor, group: PackedGroup) -> tuple[torch.Tensor, Head]:
        """From the output layer's input, [B, n, H]: the states after the final norm, flat, and the layer."""
        layer = self._model.get_output_embeddings()
        if hasattr(layer.weight, "device_mesh"):
            raise cannot_run(self._name, "its output layer stays sharded in the forward (tensor parallelism)")
        scale, softcap = configs.logit_scale(self._config), configs.logit_softcap(self._config)
        if self._config.model_type == "minicpm3":  # It scales the layer's input, and not its output.
            hidden = hidden / scale
        return hidden.flatten(0, 1), Head(layer.weight, layer.bias, scale, softcap, group.packed_tokens)

    def try_out(self) -> None:
        """Check that packing gives this model's own logits. Under fully_shard every rank must take part."""
        self.check_set_up()
        # A forward of DistributedDataParallel would wait for the other ranks, and changes no logit.
        root = self.wrapped.root if self.wrapped.replicas is None else self.wrapped.replicas.module
        try:
            with _apart_from_autocast_cache():
                self.lengths = self._try(root)
        finally:
            self.wrapped.reshard()
        self._tried_ways_out = self._ways_out()

    def _both_ways(self, group: PackedGroup, forward: Callable[[OutputLayer], torch.Tensor]) -> trial.Result:
        """A forward that also lets the model's own output layer, and all that follows it, run."""
        own_forward = self._model.get_output_embeddings().forward
        outputs: list[Output] = []

        def at_output_layer(hidden: torch.Tensor) -> torch.Tensor:
            outputs.extend(group_outputs(group, {}, *self._head(hidden, group)))
            return own_forward(hidden)

        own = forward(at_output_layer).flatten(0, 1)
        packed = outputs[-1].logits
        assert packed is not None
        return trial.Result(packed, own[group.rows[-1]])


@contextmanager
def _apart_from_autocast_cache() -> Iterator[None]:
    """Autocast keeps its copy of a weight until its block ends, even if a checkpoint swaps the weight."""
    torch.clear_autocast_cache()
    try:
        yield
    finally:
        torch.clear_autocast_cache()


def _recomputes(model: Any) -> bool:
    renamed = getattr(model, "is_activation_checkpointing", None)  # its name in newer transformers
    return bool(model.is_gradient_checkpointing if renamed is None else renamed)
