"""A tiny Zamba2, whose chunks have their default size of 256 tokens."""

import torch
from transformers import Zamba2Config, Zamba2Model

from bystander.harness import Gate
from bystander.properties import PerToken

WITH_DEPS = True

gate = Gate()
torch.manual_seed(0)
sizes = {"vocab_size": 8, "hidden_size": 8, "mamba_d_state": 2, "n_mamba_heads": 1, "num_attention_heads": 1}
config = Zamba2Config(
    **sizes, num_hidden_layers=1, layers_block_type=["mamba"], initializer_range=0.5, use_mamba_kernels=False
)
model = Zamba2Model(config).eval()


@gate.masked({"ids": PerToken(1, 7, dtype=int)}, output="token", exact=False)
@torch.no_grad()
def hidden_states(ids, mask):
    return model(ids, attention_mask=mask.long(), use_cache=False).last_hidden_state
