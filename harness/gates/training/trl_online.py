"""The losses of TRL's trainers that generate their own completions: GRPO, RLOO and distillation."""

from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from bystander.harness.gates.any_release import part, unsupported_if
from bystander.properties import Total

from .shared import accumulation_steps, head
from .trl_loading import Inputs, in_a_step, module_of, reads_tool_mask, require_settings, trainer

_CLIPS = {"epsilon_low": 0.2, "epsilon_high": 0.2}


def _completions(kind: str, mask: Tensor, total: Total, **others: Tensor) -> Inputs:
    """A gap is a tool's answer. It is part of the completion, and only `tool_mask` leaves it out."""
    ids = torch.zeros(mask.shape, dtype=torch.int64)
    prompts = {"prompt_ids": ids[:, :1], "prompt_mask": ids[:, :1] + 1}
    completions = {"completion_ids": ids, "completion_mask": mask.long()}
    gaps = (mask.flip(1).cumsum(1).flip(1) > 0) & ~mask
    if gaps.any() and reads_tool_mask(kind):
        completions |= {"completion_mask": (mask | gaps).long(), "tool_mask": (~gaps).long()}
    return Inputs(prompts, **completions, num_items_in_batch=torch.tensor(total.tokens), **others)


def _give_the_models_outputs(made: Any, logps: Tensor, entropies: Tensor) -> None:
    def outputs(*_: object, **options: object) -> tuple[Tensor | None, ...]:
        return (logps, entropies, None) if "compute_aux_loss" in options else (logps, entropies)

    made._get_per_token_logps_and_entropies = outputs


def grpo(
    settings: dict[str, Any], advantages: Tensor, mask: Tensor, total: Total, **per_token: Tensor
) -> dict[str, Any]:
    require_settings("GRPO", settings)
    if mask.shape[1] == 1 and not mask.all():
        # A masked completion ran to the limit of length, so its batch is wider than one token.
        mask, per_token = pad(mask, (0, 1)), {name: pad(each, (0, 1)) for name, each in per_token.items()}
    logps, old_logps, ref_logps = (per_token[name] for name in ("logps", "old_logps", "ref_logps"))
    steps = accumulation_steps(len(mask), total)
    made = trainer("GRPO", steps, beta=0.04, max_completion_length=256, steps_per_generation=steps, **_CLIPS)
    made.args.update(settings)
    vars(made).update(settings)
    made.tools, made._entropy_bonus_enabled = None, "entropy_coef" in settings
    _give_the_models_outputs(made, logps, entropies=-logps)
    inputs = _completions("GRPO", mask, total, advantages=advantages)
    inputs |= {"old_per_token_logps": old_logps, "ref_per_token_logps": ref_logps}
    if (sampling_logps := per_token.get("sampling_logps")) is not None:
        inputs["sampling_per_token_logps"] = sampling_logps
        inputs["importance_sampling_ratio"] = (old_logps - sampling_logps).exp()  # Older releases read this.
    with unsupported_if("Unknown loss type", f"loss type {made.loss_type}"):
        return in_a_step(made, made._compute_loss(None, inputs), is_scaled=True)


def rloo(logps: Tensor, drift: Tensor, advantages: Tensor, mask: Tensor, total: Total) -> dict[str, Any]:
    """`drift` is how far a completion's log-probability has moved since it was generated."""
    made = trainer("RLOO", accumulation_steps(len(mask), total), **_CLIPS)
    _give_the_models_outputs(made, logps, entropies=-logps)
    old_logps = (logps.detach() * mask).sum(1) - drift
    inputs = _completions("RLOO", mask, total, advantages=advantages, old_logps=old_logps)
    return in_a_step(made, made.compute_loss(None, inputs), is_scaled=False)


def _distilled_model(hidden: Tensor, seed: int) -> Any:
    layer = SimpleNamespace(weight=head(hidden, seed), bias=None)
    config = SimpleNamespace(get_text_config=SimpleNamespace)
    return SimpleNamespace(
        hidden=hidden, config=config, get_output_embeddings=lambda: layer, eval=lambda: None
    )


def distillation(beta: float, student: Tensor, teacher: Tensor, mask: Tensor, total: Total) -> dict[str, Any]:
    part(f"{module_of('Distillation')}:ChunkedDivergenceFunction")  # Before it, the trainer read logits.
    made = trainer("Distillation", accumulation_steps(len(mask), total), beta=beta, _multi_teacher=False)
    made.teacher_models = {None: _distilled_model(teacher, seed=1)}
    made._forward_redirection = lambda _wrapped, _model, method, *arguments: method(*arguments)
    made._get_last_hidden_state = lambda model, *_: model.hidden
    loss = made.compute_loss(_distilled_model(student, seed=0), _completions("Distillation", mask, total))
    return in_a_step(made, loss, is_scaled=True)
