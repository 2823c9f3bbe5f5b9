"""Runs plans on transformers causal language models."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch

from ..planner import ModelShape, PackedGroup, Plan, Planner, Request
from . import attention
from .head import Head
from .outputs import Output, group_outputs, read_labels
from .tree import Tree, upload

# Two rows that share a prefix, so that the second one's place in the pack differs from its position.
_TRIAL_ROWS = ((3, 5, 7, 11, 13, 17, 19, 23), (3, 5, 29, 31, 37))
# Relative error of the trial's logits. Rounding in a deep bfloat16 model reaches a few hundredths; a
# missed mask, position or logit scale gives errors of the order of 1.
_TRIAL_TOLERANCE = 0.15


class PackedModel:
    """A transformers causal LM as a function from a plan to one Output for each of its requests.

    checkpoints: further models of the same shape, for requests that name one (a frozen reference, say).
    Each model is tried on a tiny tree first, and is refused unless that gives its own logits.

        packed = PackedModel(model)
        outputs = packed(Planner(packed.shape).plan(requests))
    """

    def __init__(
        self, model: torch.nn.Module, *, checkpoints: Mapping[str, torch.nn.Module] | None = None
    ) -> None:
        attention.register()
        self._decoders: dict[str | None, _Decoder] = {None: _Decoder(model)}
        self.shape: ModelShape = self._decoders[None].shape
        for name, other in (checkpoints or {}).items():
            if not isinstance(name, str):
                raise ValueError(f"checkpoints must be named by strings, got {name!r}")
            decoder = self._decoders[name] = _Decoder(other)
            if replace(decoder.shape, recompute=self.shape.recompute) != self.shape:
                raise ValueError(f"checkpoint {name!r} has {decoder.shape}, but the model has {self.shape}")

    def __call__(self, plan: Plan) -> list[Output]:
        """The outputs in the order of `plan.request_indices`. Nothing runs unless every request can."""
        if not isinstance(plan, Plan):
            raise ValueError(f"expected a Plan from Planner.plan, got {type(plan).__name__}")
        labels = {group: self._decoder(group).check(group) for group in plan.groups}
        outputs = dict.fromkeys(plan.request_indices, Output())
        # Work without gradients goes first, so that its peak does not sit on top of the graphs.
        for group in sorted(plan.groups, key=lambda group: group.grad_enabled):
            results = self._decoder(group).run(group, labels[group])
            outputs.update(zip(group.request_indices, results, strict=True))
        return list(outputs.values())

    def _decoder(self, group: PackedGroup) -> "_Decoder":
        if group.checkpoint not in self._decoders:
            known = sorted(name for name in self._decoders if name is not None)
            raise ValueError(
                f"request {group.request_indices[0]}: checkpoint {group.checkpoint!r} is not among {known}"
            )
        return self._decoders[group.checkpoint]


class _Decoder:
    def __init__(self, model: Any) -> None:
        self._model = model
        self._name = type(model).__name__
        if not hasattr(model, "get_output_embeddings"):
            raise ValueError(
                f"expected a transformers causal LM, got {self._name}; pass the model itself, not a wrapper "
                "such as DistributedDataParallel"
            )
        layer = model.get_output_embeddings()
        if type(layer) is not torch.nn.Linear:
            raise ValueError(f"{self._name} needs a plain Linear output layer, got {type(layer).__name__}")
        self._body = model.get_decoder()
        self._config = self._body.config
        self.shape = ModelShape(
            layer.in_features,
            self._config.num_hidden_layers,
            layer.out_features,
            layer.weight.element_size(),
            recompute=_recomputes(model),
        )
        layers = self._try_out()
        self._max_tokens = _max_tokens(self._config, windowed=any(layers.values()))
        for reached in layers:
            attention.follow_recomputation(reached)

    def check(self, group: PackedGroup) -> dict[int, torch.Tensor]:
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
            if len(rows) > self._max_tokens:
                raise ValueError(
                    f"request {index}: {len(rows)} tokens, but packed {self._name} takes {self._max_tokens}"
                )
        return read_labels(group, self.shape.vocab_size)

    def run(self, group: PackedGroup, labels: dict[int, torch.Tensor]) -> list[Output]:
        device = self._device()
        with torch.set_grad_enabled(group.grad_enabled):
            this = attention.Pass(Tree(group, device), flex=device.type == "cuda")
            return group_outputs(group, labels, self._hidden(group, this), self._head(group))

    def _device(self) -> torch.device:
        return self._model.get_input_embeddings().weight.device

    def _hidden(self, group: PackedGroup, this: attention.Pass) -> torch.Tensor:
        device = self._device()
        with attention.selected(self._config):
            result = self._body(
                input_ids=upload(group.tokens[None], device),
                position_ids=upload(group.positions[None], device),
                use_cache=False,
                **{attention.NAME: this},
            )
        return result[0][0]

    def _head(self, group: PackedGroup) -> Head:
        layer = self._model.get_output_embeddings()
        scale, divisor, softcap = (
            getattr(self._config, name, None)
            for name in ("logit_scale", "logits_scaling", "final_logit_softcapping")
        )
        return Head(layer.weight, layer.bias, (scale or 1) / (divisor or 1), softcap, group.packed_tokens)

    def _try_out(self) -> dict[torch.nn.Module, int | None]:
        """Check that packing gives this model's own logits. Returns each attention layer's window."""
        rows = [[token % self.shape.vocab_size for token in row] for row in _TRIAL_ROWS]
        (group,) = Planner(self.shape).plan(Request(row, logits=True) for row in rows).groups
        this = attention.Pass(Tree(group, self._device()), flex=False)
        refusal = f"{self._name} cannot run packed"
        # Beside attention, a small recurrent branch could mix requests by less than the trial can see.
        convolves = any(isinstance(module, torch.nn.Conv1d) for module in self._body.modules())
        if convolves or getattr(self._model, "_is_stateful", False):
            raise ValueError(f"{refusal}: its recurrent or convolutional layers would mix requests")
        with _evaluating(self._model), torch.no_grad():
            try:
                hidden = self._hidden(group, this)
            except (TypeError, KeyError, AttributeError) as error:
                raise ValueError(f"{refusal}: it takes no custom attention ({error!r})") from error
            if len(this.layers) < self.shape.num_layers:
                raise ValueError(
                    f"{refusal}: only {len(this.layers)} of its {self.shape.num_layers} layers use "
                    "transformers' attention interface, and the others would mix requests"
                )
            packed = group_outputs(group, {}, hidden, self._head(group))[-1].logits
            alone = self._model(input_ids=torch.tensor(rows[-1:], device=self._device())).logits[0].float()
        if packed is None or not torch.dist(packed.float(), alone) <= _TRIAL_TOLERANCE * alone.norm():
            raise ValueError(f"{refusal}: on a trial, its packed logits differ from its own")
        return this.layers


def _recomputes(model: Any) -> bool:
    renamed = getattr(model, "is_activation_checkpointing", None)  # its name in newer transformers
    return bool(model.is_gradient_checkpointing if renamed is None else renamed)


@contextmanager
def _evaluating(model: torch.nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        yield
    finally:
        for module, training in modes.items():
            module.training = training


def _max_tokens(config: Any, *, windowed: bool) -> float:
    """Past this length a model needs a mask that its layers do not ask for, or positions that it lacks."""
    limits = [getattr(config, "attention_chunk_size", None)]
    if not windowed and "sliding_attention" in (
        getattr(config, "layer_types", None) or ["sliding_attention"]
    ):
        limits.append(getattr(config, "sliding_window", None))
    if not getattr(config, "rope_parameters", None):
        limits.append(getattr(config, "max_position_embeddings", None))
    return min((limit for limit in limits if limit), default=math.inf)
