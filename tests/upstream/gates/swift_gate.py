"""ms-swift turns one packed row back into padded ones."""

import torch

from bystander.harness import Gate, stand_ins
from bystander.properties import PerToken

with stand_ins("transformers", "peft", "accelerate", "swift.utils", lazy=["swift"]):
    from swift.model.patcher import revert_padding_free

gate = Gate()


@gate.masked({"x": PerToken()}, output="row", also="row-alone", skip="idle-row-inert")
def row_sums(x, mask):
    positions = torch.cat([torch.arange(length) for length in mask.sum(1)])[None]
    padded = revert_padding_free({"logits": x[mask][None, :, None]}, {"position_ids": positions}, "right")
    return padded["logits"].sum((1, 2))
