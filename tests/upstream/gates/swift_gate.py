"""ms-swift turns one packed row back into padded ones."""

from bystander.harness import Gate, stand_ins
from bystander.properties import PerToken

with stand_ins("transformers", "peft", "accelerate", "swift.utils", lazy=["swift"]):
    from swift.model.patcher import revert_padding_free

gate = Gate()


@gate.masked({"x": PerToken()}, output="row", layout="packed")
def row_sums(x, position_ids):
    padded = revert_padding_free({"logits": x[None, :, None]}, {"position_ids": position_ids[None]}, "right")
    return padded["logits"].sum((1, 2))
