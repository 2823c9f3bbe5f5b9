"""Policy-gradient steps over groups of completions that share a prompt.

    pip install '.[transformers]'
    python examples/policy_gradient.py
    torchrun --standalone --nproc-per-node 2 examples/policy_gradient.py

A small, randomly initialised decoder learns to prefer even tokens. Each prompt runs once for its whole
group, and on a GPU the waves grow until they fill the memory.
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedModel

from bystander.accelerated import AdmissionError, MemoryMeter, PackedModel, Planner, Request, run_waves

PROMPTS = 4
PROMPT_TOKENS = 24
GROUP_SIZE = 8
COMPLETION_TOKENS = 8
VOCAB_SIZE = 64


def roll_out(model: PreTrainedModel) -> tuple[list[list[Request]], torch.Tensor]:
    """Groups of requests, and their rewards as [PROMPTS, GROUP_SIZE]."""
    prompts = torch.randint(VOCAB_SIZE, (PROMPTS, PROMPT_TOKENS), device=model.device)
    tokens = model.generate(
        prompts, do_sample=True, top_k=0, max_new_tokens=COMPLETION_TOKENS, num_return_sequences=GROUP_SIZE
    ).view(PROMPTS, GROUP_SIZE, -1)
    rewards = (tokens[..., PROMPT_TOKENS:] % 2 == 0).float().mean(dim=-1)
    # Labels are not shifted for us: position t is scored on token t + 1, and the prompt not at all.
    inputs, labels = tokens[..., :-1], tokens[..., 1:].clone()
    labels[..., : PROMPT_TOKENS - 1] = -100
    return [list(map(Request, *group)) for group in zip(inputs, labels, strict=True)], rewards


def add_gradients(
    packed: PackedModel,
    planner: Planner,
    meter: MemoryMeter,
    items: list[list[Request]],
    weights: torch.Tensor,
) -> list[int]:
    """weights: [items, requests in each]. Returns how many completions each wave held."""
    widths = []
    for batch in run_waves(planner, items, packed, meter):
        loss = sum(
            -weight * output.target_logprobs.sum()
            for index, outputs in zip(batch.wave.indices, batch.outputs, strict=True)
            for weight, output in zip(weights[index], outputs, strict=True)
        )
        batch.backward(loss)
        widths.append(sum(map(len, batch.items)))
    return widths


def train(model: PreTrainedModel, steps: int, limit_bytes: int | None) -> None:
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    packed = PackedModel(DistributedDataParallel(model) if dist.is_initialized() else model)
    planner, meter = Planner(packed.shape), MemoryMeter(model.device, limit_bytes=limit_bytes)
    for step in range(steps):
        groups, rewards = roll_out(model)
        # Dividing by the whole step's size keeps the gradient the same however the waves fall.
        weights = (rewards - rewards.mean(dim=1, keepdim=True)) / rewards.numel()
        optimizer.zero_grad()
        try:
            widths = add_gradients(packed, planner, meter, groups, weights)
        except AdmissionError:
            # A whole group does not fit, on this rank or another. As separate items, its requests may
            # fall in different waves, and those in one wave still share their prompt.
            optimizer.zero_grad()
            singles = [[request] for group in groups for request in group]
            widths = add_gradients(packed, planner, meter, singles, weights.view(-1, 1))
        optimizer.step()
        if not dist.is_initialized() or dist.get_rank() == 0:
            print(f"step {step}: reward {rewards.mean():.2f}, completions in each wave {widths}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--steps", type=int, default=12)
    parser.add_argument("--limit-bytes", type=int, help="the most memory to use on the device")
    arguments = parser.parse_args()
    on_gpu = torch.cuda.is_available()
    if on_gpu:
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
    if "WORLD_SIZE" in os.environ:
        dist.init_process_group("nccl" if on_gpu else "gloo")
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=VOCAB_SIZE,
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=2,
        eos_token_id=None,
    )
    model = AutoModelForCausalLM.from_config(config).to("cuda" if on_gpu else "cpu")
    torch.manual_seed(1 + int(os.environ.get("RANK", 0)))  # The same weights on every rank, other prompts.
    train(model, arguments.steps, arguments.limit_bytes)
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
