"""Randomly initialised decoders, and a memory cap, for the training benchmarks."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

GIB = 2**30

DECODERS: dict[str, dict[str, Any]] = {
    "qwen2": {
        "hidden_size": 896,
        "num_hidden_layers": 24,
        "intermediate_size": 4864,
        "num_attention_heads": 14,
        "num_key_value_heads": 2,
        "vocab_size": 151_936,
        "tie_word_embeddings": True,
    },
    "llama": {
        "hidden_size": 2048,
        "num_hidden_layers": 12,
        "intermediate_size": 5632,
        "num_attention_heads": 16,
        "num_key_value_heads": 8,
        "vocab_size": 32_000,
        "tie_word_embeddings": False,
    },
    "gpt_oss": {
        "hidden_size": 1024,
        "num_hidden_layers": 8,
        "intermediate_size": 1024,
        "num_local_experts": 8,
        "num_attention_heads": 24,
        "num_key_value_heads": 3,
        "vocab_size": 201_088,
    },
    "lfm2": {
        "hidden_size": 1024,
        "num_hidden_layers": 9,
        "layer_types": ["conv", "conv", "full_attention"] * 3,
        "intermediate_size": 6656,
        "num_attention_heads": 16,
        "num_key_value_heads": 8,
        "vocab_size": 65_536,
    },
}
UNSHARED = ("lfm2",)


def make_decoder(kind: str, *, recompute: bool = False) -> Any:
    """In bfloat16, on the GPU, in training mode."""
    from transformers import AutoConfig, AutoModelForCausalLM

    torch.manual_seed(0)
    with torch.device("cuda"):
        model = AutoModelForCausalLM.from_config(
            AutoConfig.for_model(kind, **DECODERS[kind]), dtype=torch.bfloat16
        )
    if recompute:
        model.gradient_checkpointing_enable({"use_reentrant": False})
    return model.train()


@contextmanager
def memory_cap(cap_bytes: int) -> Iterator[None]:
    """Makes torch's allocator fail past `cap_bytes` in this process, as it would on a smaller card."""
    before = torch.cuda.get_per_process_memory_fraction()
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(cap_bytes / torch.cuda.mem_get_info()[1])
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(before)
