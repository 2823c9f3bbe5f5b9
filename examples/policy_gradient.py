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
from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedModel

from bystander.accelerated import MemoryMeter, PackedModel, Planner, Request, run_waves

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


def train(model: PreTrainedModel, steps: int) -> None:
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    packed = PackedModel(model)
    planner, meter = Planner(packed.shape), MemoryMeter(model.device)
    for step in range(steps):
        groups, rewards = roll_out(model)
        advantages = rewards - rewards.mean(dim=1, keepdim=True)
        optimizer.zero_grad(set_to_none=False)
        widths = []
        for batch in run_waves(planner, groups, packed, meter):
            loss = sum(
                -advantage * output.target_logprobs.sum()
                for index, outputs in zip(batch.wave.indices, batch.outputs, strict=True)
                for advantage, output in zip(advantages[index], outputs, strict=True)
            )
            # Dividing by the whole step's size keeps the gradient the same however the waves fall.
            batch.backward(loss / rewards.numel())
            widths.append(len(batch.items))
        if dist.is_initialized():
            for parameter in model.parameters():
                dist.all_reduce(parameter.grad)
                parameter.grad /= dist.get_world_size()
        optimizer.step()
        if not dist.is_initialized() or dist.get_rank() == 0:
            print(f"step {step}: reward {rewards.mean():.2f}, groups in each wave {widths}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--steps", type=int, default=12)
    steps = parser.parse_args().steps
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
    train(model, steps)
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
