"""A tiny Llama, on rows that are packed as `DataCollatorWithFlattening` packs them."""

import torch
from transformers import AutoModel, LlamaConfig

from bystander.harness import Gate
from bystander.properties import PerToken

WITH_DEPS = True

gate = Gate()
torch.manual_seed(0)
sizes = {"vocab_size": 8, "hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
model = AutoModel.from_config(LlamaConfig(**sizes, num_hidden_layers=1, initializer_range=0.5)).eval()


@gate.masked({"ids": PerToken(0, 7, dtype=int)}, output="token", layout="packed", exact=False)
@torch.no_grad()
def hidden_states(ids, position_ids):
    return model(ids[None], position_ids=position_ids[None], use_cache=False).last_hidden_state[0]
