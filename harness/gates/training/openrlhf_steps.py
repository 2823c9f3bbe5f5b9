"""OpenRLHF's losses and advantages, called as its trainers call them, without Ray or DeepSpeed."""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from bystander.harness import stand_ins
from bystander.harness.gates.any_release import Settings, call_with_all, part
from bystander.properties import Total

from .shared import accumulation_steps

with stand_ins(
    "deepspeed", "ray", "tqdm", "transformers", "vllm", "peft", "openrlhf.utils.deepspeed", lazy="openrlhf"
):
    from openrlhf.models import loss as losses

ACTOR, MAKER = "openrlhf.trainer.ray.ppo_actor", "openrlhf.trainer.ppo_utils.experience_maker"
DPO = "openrlhf.trainer.dpo_trainer"
_EXPERIENCE = "openrlhf.trainer.ppo_utils.experience:Experience"


def _window(batch: dict[str, Tensor], size: int) -> Iterator[tuple[dict[str, Tensor], dict[str, Any]]]:
    """Each micro-batch of one optimiser step, with the counts that OpenRLHF takes over all ranks."""
    rows = torch.arange(len(batch["mask"])).split(size)
    window = [{name: values[each] for name, values in batch.items()} for each in rows]
    counted = part("openrlhf.utils.loss_utils:iter_grad_accum_global_norm")
    return counted(window, None, len(window), lambda micro_batch: micro_batch["mask"])


def _as_deepspeed_scales_them(found: list[Tensor]) -> Tensor:
    return torch.stack(found).mean()


def sft_loss(logprobs: Tensor, mask: Tensor, loss_mask: Tensor, micro_batch_size: int) -> Tensor:
    window = _window({"logprobs": logprobs, "mask": loss_mask}, micro_batch_size)
    return _as_deepspeed_scales_them(
        [losses.SFTLoss()(each["logprobs"], each["mask"], **n) for each, n in window]
    )


def value_loss(token_level: bool, mask: Tensor, micro_batch_size: int, **inputs: Tensor) -> Tensor:
    loss = call_with_all(losses.ValueLoss, 0.5, token_level_loss=token_level)
    found = [
        loss(each["values"], each["old_values"], each["returns"], action_mask=each["mask"], **counts)
        for each, counts in _window({**inputs, "mask": mask}, micro_batch_size)
    ]
    return _as_deepspeed_scales_them(found)


class _Actor:
    def __init__(self, logprobs: Tensor, entropy: Tensor) -> None:
        self._outputs = logprobs, SimpleNamespace(entropy=entropy)

    def train(self) -> None:
        pass

    def __call__(self, *_: object, **__: object) -> tuple[Tensor, Any]:
        return self._outputs


def _actors_trainer(options: dict[str, Any], estimator: str, backward: list[Tensor]) -> Settings:
    """What `training_step` reads. Each loss that it would train on goes to `backward`."""
    kl = Settings(use_loss=True, init_coef=0.1, estimator=estimator, unbiased_gradient=estimator == "k1")
    strategy = Settings(
        ring_attn_group=None,
        backward=lambda loss, *_: backward.append(loss),
        optimizer_step=lambda *_, **__: None,
        get_grad_norm=lambda _: 0.0,
    )
    return Settings(
        args=Settings(
            algo=Settings(kl=kl), actor=Settings(entropy_coef=0.1), train=Settings(dynamic_batch_enable=False)
        ),
        strategy=strategy,
        actor_loss_fn=call_with_all(losses.PolicyLoss, **options),
        actor_scheduler=Settings(get_last_lr=lambda: [0.0]),
        **dict.fromkeys(("actor_optim", "aux_loss", "ema_model")),
    )


def training_step(
    options: dict[str, Any], estimator: str, mask: Tensor, micro_batch_size: int, **inputs: Tensor
) -> Tensor:
    found: list[Tensor] = []
    trainer = _actors_trainer(options, estimator, found)
    for step, (each, counts) in enumerate(_window({**inputs, "mask": mask}, micro_batch_size)):
        trainer["actor"] = _Actor(each.pop("logprobs"), each.pop("entropy"))
        experience = part(_EXPERIENCE)(action_mask=each.pop("mask"), **each)
        part(f"{ACTOR}:ActorPPOTrainer").training_step(trainer, experience, 0.1, step, counts)
    return _as_deepspeed_scales_them(found)


def advantages(
    settings: dict[str, Any],
    rewards: Tensor,
    kl: Tensor,
    values: Tensor,
    mask: Tensor,
    group_size: int,
    micro_batch_size: int,
) -> dict[str, Tensor]:
    """The batch is cut into experiences in another order, as the balancing of lengths may do.

    The order is rotated, since a reversal keeps groups together and is its own inverse.
    """
    maker = object.__new__(part(f"{MAKER}:RemoteExperienceMaker"))
    advantage = Settings({"gamma": 1.0, "lambd": 1.0, "no_std_norm": False} | settings)
    args = SimpleNamespace(
        algo=Settings(advantage=advantage),
        rollout=Settings(n_samples_per_prompt=group_size),
        reward=SimpleNamespace(clip_range=(-1.5, 1.5)),
    )
    maker.strategy, maker.kl_ctl = Settings(args=args), Settings(value=0.1)
    maker.advantage_estimator = advantage.estimator
    batch = {"rewards": rewards, "kl": kl, "values": values, "action_mask": mask}
    experiences = [
        part(_EXPERIENCE)(index=rows.tolist(), **{name: each[rows] for name, each in batch.items()})
        for rows in torch.arange(len(mask)).roll(1).split(micro_batch_size)
    ]
    maker.compute_advantages_and_returns(experiences)
    return {
        name: torch.cat([getattr(each, name) for each in experiences]).roll(-1, dims=0)
        for name in ("advantages", "returns")
    }


def dpo_logprobs(logprobs: Tensor, mask: Tensor, loss_mask: Tensor) -> Any:
    prompt_lengths = (mask & ~loss_mask).sum(1).tolist()
    return part(f"{DPO}:DPOTrainer")._get_batch_logps(None, logprobs[:, 1:], mask, prompt_lengths)


def of_pairs(name: str, options: dict[str, Any], scores: Tensor, total: Total) -> Tensor:
    """`scores` is [B, n]: for each pair, the loss's arguments."""
    found = getattr(losses, name)(**options)(*scores.unbind(1))
    return (found[0] if name == "DPOLoss" else found) / accumulation_steps(len(scores), total)


def helper(name: str, values: Tensor, mask: Tensor) -> Tensor:
    return part(f"openrlhf.models.utils:{name}")(values, mask, dim=-1)
