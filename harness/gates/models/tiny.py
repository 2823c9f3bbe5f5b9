"""Builds an architecture with small random weights, and with one layer of every kind that it has."""

import inspect
from collections.abc import Iterable
from copy import deepcopy
from importlib import import_module
from itertools import cycle, islice
from typing import Any

import torch
import transformers

from bystander.harness import CannotRun

from . import sizes
from .kinds import loader_of

_MAX_PARAMETERS = 20_000_000
# Default weights have gates of zero and tiny values, which hide leaks.
_NOISE = 0.15


def _distinct(values: Iterable[Any]) -> list[Any]:
    found = []
    for value in values:
        if value not in found:
            found.append(value)
    return found


def _optional_layer_types(config: Any) -> list[str]:
    """Those that the architecture's source names."""
    try:
        source = inspect.getsource(
            import_module(type(config).__module__.replace(".configuration_", ".modeling_"))
        )
    except ImportError:
        return []
    return [name for name in sizes.LAYER_TYPES if f'"{name}"' in source]


def _layers(config: Any, fields: dict[str, Any], with_options: bool) -> dict[str, Any]:
    """The depth, and each list with an entry for each layer."""
    depth = getattr(config, "num_hidden_layers", None)
    lists = {
        name: _distinct(value)
        for name, value in fields.items()
        if isinstance(value, list) and len(value) == depth and "layer" in name
    }
    if with_options and "layer_types" in lists:
        lists["layer_types"] = _distinct([*lists["layer_types"], *_optional_layer_types(config)])
    kinds = (len(each) for each in lists.values() if isinstance(each[0], str))
    count = max([sizes.LEAST_LAYERS, *kinds, len(getattr(config, "block_types", ()))])
    depths = {name: count for name in sizes.DEPTHS if type(fields.get(name)) is int}
    return depths | {name: list(islice(cycle(each), count)) for name, each in lists.items()}


def _shrunk(config: Any, kind: str, with_options: bool, *, keeps_the_rest: bool) -> dict[str, Any]:
    """The fields that change. Without the rest, the config's class derives those anew."""
    fields = {name: value for name, value in vars(config).items() if not name.startswith("_")}
    settings = dict(fields) if keeps_the_rest else {}
    for name, value in fields.items():
        if isinstance(value, transformers.PretrainedConfig):
            own = _shrunk(value, kind, with_options, keeps_the_rest=keeps_the_rest)
            settings[name] = {"model_type": value.model_type} | own
        elif name in sizes.NUMBERS and (type(value) in (int, float) or name in sizes.NEEDED):
            settings[name] = sizes.NUMBERS[name]
        elif (
            name.startswith("rope_")
            and isinstance(value, dict)
            and "original_max_position_embeddings" in value
        ):
            settings[name] = value | {"original_max_position_embeddings": sizes.THRESHOLD_TOKENS}
        elif name == "conv_dim" and isinstance(value, list | tuple):
            settings[name] = [8] * len(value)
        elif name in sizes.AS_A_DECODER and kind == "decoder":
            settings[name] = sizes.AS_A_DECODER[name]
        if name in sizes.OPTIONAL and with_options:
            settings[name] = sizes.OPTIONAL[name]
    if "qk_rope_head_dim" in fields:  # Latent attention derives it.
        settings.pop("head_dim", None)
    if kind == "encoder-decoder":  # Each checkpoint names its own.
        settings["decoder_start_token_id"] = sizes.NUMBERS["decoder_start_token_id"]
    settings.pop("quantization_config", None)
    return settings | _layers(config, fields, with_options) | sizes.EXCEPTIONS.get(config.model_type, {})


def _require_possible_depths(config: Any) -> None:
    """A config may take one section's depth from the others'. Its model would run, and be wrong."""
    for name, value in vars(config).items():
        if name.endswith("layers") and type(value) is int and value < -1:  # -1 often stands for all.
            raise CannotRun(f"its tiny version would have {name}={value}")


def _build(config: Any, kind: str, settings: dict[str, Any], options: dict[str, Any]) -> Any:
    def build() -> Any:
        return loader_of(config, kind).from_config(type(config)(**deepcopy(settings)), **options)

    with torch.device("meta"):
        empty = build()
    _require_possible_depths(empty.config)
    count = sum(each.numel() for each in empty.parameters())
    if count > _MAX_PARAMETERS:
        raise CannotRun(f"its tiny version still has {count:,} parameters")
    torch.manual_seed(0)
    model = build().eval()
    with torch.no_grad():
        for weight in model.parameters():
            if weight.is_floating_point() and weight.requires_grad:
                weight.add_(torch.randn_like(weight), alpha=_NOISE)
    return model


def build_tiny(config: Any, kind: str, *, is_a_checkpoints: bool = False, **options: Any) -> Any:
    """A checkpoint keeps its own kinds of layer. An architecture gets optional ones too, if it runs so."""
    if not is_a_checkpoints:
        settings = _shrunk(config, kind, with_options=True, keeps_the_rest=False)
        if kind == "decoder" and settings != _shrunk(config, kind, with_options=False, keeps_the_rest=False):
            try:
                model = _build(config, kind, settings, options)
                model(torch.ones(1, 2, dtype=torch.int64), use_cache=True)
                return model
            except Exception:  # The source may name a kind of layer that this architecture cannot have.
                pass
    return _build(
        config, kind, _shrunk(config, kind, with_options=False, keeps_the_rest=is_a_checkpoints), options
    )
