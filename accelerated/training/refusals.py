"""Set-ups that would run packed and be wrong, where a trial on a few tokens may not show it."""

from collections.abc import Iterator
from contextlib import contextmanager
from inspect import signature
from typing import Any

import torch

# An adapter starts at zero, so what it does to a pack shows only once it is trained.
_ROW_ADAPTERS = {
    "XLORA": "X-LoRA runs the model a second time to weigh its adapters",
    "LILY": "Lily averages its router over all tokens, which would mix requests",
    "SHADOW": "ShadowPEFT has attention of its own, which could mix requests",
}
# Tree attention does the work of the first two. `Lengths` keeps a row within one chunk of the third.
_ATTENTION_TYPES = ("full_attention", "sliding_attention", "chunked_attention")
# These say only what follows a layer's attention.
_MLP_TYPES = ("dense", "sparse")
# A model hands its own arguments on to attention. Each of these is spent by then, or picks what is returned.
_HARMLESS_KEYWORDS = (
    "position_ids",
    "cache_position",
    "use_cache",
    "logits_to_keep",
    "return_dict",
    "output_attentions",
    "output_hidden_states",
    "output_router_logits",
)
_NOT_CAUSAL = "its attention is not causal, so a token would see another request's tokens or the padding"
UNSHARED_HINT = "Use PackedModel(model, share_prefixes=False), which runs whole rows through its own layers"


def cannot_run(name: str, cause: str) -> ValueError:
    return ValueError(f"{name} cannot run packed: {cause}")


def cannot_share(name: str, cause: str) -> ValueError:
    """For what stands only in the way of tree attention."""
    return cannot_run(name, f"{cause}. {UNSHARED_HINT}")


def check_layers(name: str, model: Any, body: torch.nn.Module) -> None:
    modules = list(body.modules())
    # Beside attention, a small recurrent branch could mix requests by less than the trial can see.
    if getattr(model, "_is_stateful", False) or any(isinstance(each, torch.nn.Conv1d) for each in modules):
        raise cannot_share(name, "its recurrent or convolutional layers would mix requests")
    if any(getattr(each, "attn_temperature_tuning", False) and not each.use_rope for each in modules):
        raise cannot_share(
            name,
            "attn_temperature_tuning scales attention by a token's place in the pack, not by its position",
        )


def check_noise(name: str, embeddings: Any) -> None:
    """Trainer adds NEFTune when training begins, and the trial, which is not in training mode, sees none."""
    if embeddings.training and getattr(embeddings, "neftune_noise_alpha", None):
        raise cannot_share(name, "NEFTune would scale its noise by the pack's length, and not by a row's")


def check_layer_types(name: str, config: Any) -> None:
    """Another type may act as full attention on the trial's few tokens, and differ on long rows."""
    for kind in (getattr(config, "layer_types", None) or [])[: config.num_hidden_layers]:
        if kind not in (*_ATTENTION_TYPES, *_MLP_TYPES):
            raise cannot_share(
                name, f"its layer_types holds {kind!r}, and only {', '.join(_ATTENTION_TYPES)} are supported"
            )


def check_keywords(name: str, keywords: dict[str, Any]) -> None:
    """keywords: what the attention layer `name` passed, and tree attention does not read."""
    if keywords.get("is_causal") is False:
        raise cannot_run(name, _NOT_CAUSAL)
    for keyword, value in keywords.items():
        if value is not None and keyword not in (*_HARMLESS_KEYWORDS, "is_causal"):
            raise cannot_share(
                name,
                f"it gives its attention {keyword!r}, which would be ignored. A mask, bias or choice "
                "of keys of the model's own is not supported",
            )


def check_default_scale(name: str, layer: Any) -> None:
    """For a layer that names no scale. In transformers 5.0, only GPT-2's eager attention reads these."""
    for setting, usual in (("scale_attn_weights", True), ("scale_attn_by_inverse_layer_idx", False)):
        if getattr(layer, setting, usual) != usual:
            raise cannot_share(
                name, f"in this transformers, it keeps {setting}={not usual} from its attention"
            )


def check_attention(name: str, reached: list[Any], layer_count: int) -> None:
    """reached: the layers that asked for tree attention in a packed forward."""
    if len(reached) < layer_count:
        raise cannot_share(
            name,
            f"only {len(reached)} of its {layer_count} layers use transformers' attention interface, and "
            "the others would mix requests",
        )
    check_causal(name, [*reached, *(layer.config for layer in reached)])


def check_position_scale(name: str, reached: list[Any]) -> None:
    """Ministral 3's scale is 1 for thousands of tokens. Before transformers 5.4 it reads a token's place."""
    for layer in reached:
        rope = getattr(layer.config, "rope_parameters", None) or {}
        if rope.get("llama_4_scaling_beta") and "cache_position" in signature(type(layer).forward).parameters:
            raise cannot_share(
                name,
                "in this transformers, llama_4_scaling_beta scales attention by a token's place in the pack, "
                "not by its position",
            )


def check_causal(name: str, layers_and_configs: list[Any]) -> None:
    if any(getattr(each, "is_causal", True) is False for each in layers_and_configs):
        raise cannot_run(name, _NOT_CAUSAL)


def check_padding_is_unseen(name: str, config: Any) -> None:
    """Only long rows would show this, so the trial does not."""
    if "lsh" in getattr(config, "attn_layers", ()):
        raise cannot_run(name, "its LSH attention sorts a row's tokens, so the padding would regroup them")


def check_adapters(name: str, model: Any) -> None:
    for adapter, config in (getattr(model, "peft_config", None) or {}).items():
        kind = getattr(config.peft_type, "value", config.peft_type)
        if config.is_prompt_learning:
            cause = f"{kind} puts virtual tokens before each row, which no request holds"
        elif getattr(config, "alora_invocation_tokens", None):
            cause = "activated LoRA (alora_invocation_tokens) would seek its start in the pack or the padding"
        else:
            cause = _ROW_ADAPTERS.get(kind)
        if cause:
            raise cannot_run(name, f"in its adapter {adapter!r}, {cause}")


def check_output_layer(name: str, layer: Any) -> None:
    """Logits are computed from the layer's weight and bias, so nothing else may take part in them."""
    kind = type(layer)
    if layer is None:
        raise cannot_run(name, "it has no output layer: load it with AutoModelForCausalLM")
    if hasattr(layer, "base_layer") or hasattr(layer, "original_module"):
        raise cannot_run(
            name,
            f"its output layer has an adapter ({kind.__module__}.{kind.__name__}), which would be skipped. "
            "Leave it out of target_modules and modules_to_save, or merge the adapter",
        )
    if getattr(kind, "forward", None) is not torch.nn.Linear.forward:
        raise cannot_run(
            name, f"it needs a plain Linear output layer (torch.nn), got {kind.__module__}.{kind.__name__}"
        )
    if layer.weight.is_meta:
        raise cannot_run(name, "its output layer's weight is offloaded, or was never loaded")
    # Under a `device_map`, accelerate replaces every `forward` with one that only moves tensors.
    if "forward" in vars(layer) and type(getattr(layer, "_hf_hook", None)).__name__ != "AlignDevicesHook":
        raise cannot_run(name, "its output layer's `forward` has been replaced, and that would be skipped")
    # A hook before the forward is welcome: packed execution reads the input that it leaves.
    for hooks in (layer._forward_hooks, layer._backward_hooks, layer._backward_pre_hooks):
        for hook in hooks.values():
            function = getattr(hook, "func", hook)
            if not str(getattr(function, "__module__", "")).startswith("torch.distributed.fsdp"):
                raise cannot_run(
                    name,
                    f"its output layer has a hook ({getattr(function, '__qualname__', function)}), which is "
                    "never shown the logits, so its packed logits differ from its own. Remove the hook",
                )


@contextmanager
def explaining_fullgraph(name: str) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if "torch.compiler.disable" not in str(error):
            raise
        raise cannot_run(
            name, "it is compiled with fullgraph=True, but tree attention breaks the graph in every layer"
        ) from error


def check_distinct(name: str, checkpoint: torch.nn.Module, model: torch.nn.Module) -> None:
    if _memory(checkpoint) == _memory(model):
        raise ValueError(
            f"checkpoint {name!r} is the model itself, or has all the same parameters, so the two would "
            "never differ. Give a copy, or a function that returns a context manager, such as PEFT's "
            "model.disable_adapter"
        )


def _memory(model: torch.nn.Module) -> set[int]:
    """Where the parameters lie. A sharded one has no address, and stands for itself."""
    return {parameter.data_ptr() or id(parameter) for parameter in model.parameters()}
