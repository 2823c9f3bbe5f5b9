"""A tiny Idefics2, on images that are padded to one size. Each row is a prompt of one image token."""

import torch
from transformers import Idefics2Config, Idefics2Model

from bystander.harness import Gate
from bystander.properties import PerToken

WITH_DEPS = True

gate = Gate()
torch.manual_seed(0)
sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
vision = {**sizes, "image_size": 16, "patch_size": 2, "num_channels": 1}
text = {**sizes, "model_type": "mistral", "vocab_size": 2, "num_key_value_heads": 1, "initializer_range": 0.5}
perceiver = {"resampler_n_latents": 1, "resampler_depth": 1, "resampler_n_heads": 4, "resampler_head_dim": 2}
config = Idefics2Config(image_token_id=1, vision_config=vision, text_config=text, perceiver_config=perceiver)
model = Idefics2Model(config).eval()
inputs = {"pixels": PerToken(0.1, 1, axis=("height", "width"))}  # The model drops an image of zeros.


@gate.masked(inputs, output="row", skip="idle-row-inert", min_tokens=2, max_tokens=16, exact=False)
def hidden_states(pixels, mask):
    images = {"pixel_values": pixels[:, None, None], "pixel_attention_mask": mask[:, None]}
    return model(torch.ones(len(mask), 1, dtype=int), **images, use_cache=False).last_hidden_state
