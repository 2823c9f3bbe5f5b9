"""Tiny transformers decoders with their own caches. Each model is built when its target first runs."""

from functools import cache, partial

import torch
from transformers import AutoConfig, AutoModelForCausalLM, DynamicCache

from bystander.harness import Gate
from bystander.properties import PerToken

gate = Gate()
IDS = {"ids": PerToken(5, 99, dtype=int)}
# Large weights make a lost state move the logits a lot.
SIZES = {"vocab_size": 100, "hidden_size": 16, "num_hidden_layers": 1, "initializer_range": 0.3}
ATTENTION = {"intermediate_size": 16, "num_attention_heads": 2, "num_key_value_heads": 1}
OPTIONS = {
    "llama": ATTENTION,
    "mistral": {**ATTENTION, "sliding_window": 4},
    "jamba": {
        **ATTENTION,
        "num_hidden_layers": 2,
        "attn_layer_period": 2,
        "attn_layer_offset": 1,
        "num_experts": 1,
        "num_experts_per_tok": 1,
        "use_mamba_kernels": False,
    },
    "mamba": {"state_size": 4},
    "mamba2": {"state_size": 4, "num_heads": 4, "head_dim": 8, "n_groups": 1, "chunk_size": 8},
}


@cache
def model(name):
    torch.manual_seed(0)
    return AutoModelForCausalLM.from_config(AutoConfig.for_model(name, **SIZES | OPTIONS[name])).eval()


def decode(name, key, ids, state):
    out = model(name)(ids, use_cache=True, **{key: state})
    return out.logits, out[key]


def decode_padded(name, ids, state, mask, position_ids):
    out = model(name)(
        ids, attention_mask=mask, position_ids=position_ids, past_key_values=state, use_cache=True
    )
    return out.logits, out.past_key_values


def reorder(state, order):
    state.reorder_cache(order)
    return state


def rewind(state, count):
    state.crop(-count)
    return state


gate.stream(IDS, reorder=reorder, rewind=rewind, name="llama")(partial(decode_padded, "llama"))
gate.stream(IDS, reorder=reorder, name="mistral")(partial(decode_padded, "mistral"))


@gate.stream(IDS, rewind=rewind, name="mistral, recording")
def recording(ids, state, mask, position_ids):
    """A window's cache keeps the keys that a rewind needs only if it is told to."""
    if state is None:
        state = DynamicCache(config=model("mistral").config)
        state.activate_past_recording()
    return decode_padded("mistral", ids, state, mask, position_ids)


for name, key in (("jamba", "past_key_values"), ("mamba", "cache_params"), ("mamba2", "cache_params")):
    gate.stream(IDS, name=name)(partial(decode, name, key))
for name in OPTIONS:
    gate.preload(
        f"transformers.models.{name}.modeling_{name}", target=f"{name}*" if name == "mistral" else name
    )
