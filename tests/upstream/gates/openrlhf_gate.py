"""OpenRLHF's SFT loss over micro-batches and ranks, and the log-probability that DPO gives each answer."""

from bystander.harness import Gate, stand_ins
from bystander.properties import PerToken

with stand_ins("transformers", "tqdm", lazy=["openrlhf"]):
    from openrlhf.models.loss import SFTLoss
    from openrlhf.trainer.dpo_trainer import DPOTrainer
    from openrlhf.utils.loss_utils import iter_grad_accum_global_norm

gate = Gate()
inputs = {"logprobs": PerToken(-2, 0, scored=True)}


@gate.masked(inputs, output="scalar", grad="logprobs", ranks="mean")
def sft_loss(logprobs, loss_mask, micro_batch_size):
    window = list(zip(logprobs.split(micro_batch_size), loss_mask.split(micro_batch_size), strict=True))
    steps = iter_grad_accum_global_norm(window, None, len(window), lambda part: part[1])
    return sum(SFTLoss()(*part, **counts) for part, counts in steps) / len(window)  # As DeepSpeed scales it.


@gate.masked(inputs, output="row", grad="logprobs", min_tokens=2)
def dpo_logprobs(logprobs, mask, loss_mask):
    return DPOTrainer._get_batch_logps(None, logprobs[:, 1:], mask, (mask & ~loss_mask).sum(1).tolist())
