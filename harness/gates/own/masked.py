"""`PackedModel`, `run_waves` and the logits processor, as functions of a batch. All need transformers."""

from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from bystander.harness import Unsupported
from bystander.properties import PerRow, PerToken

SLOW_IMPORTS = (
    "transformers.models.llama.modeling_llama",
    "accelerated.training",
    "accelerated.decoders.logits_processor",
)

# With so few tokens, rows often share a prefix, and texts often match a phrase.
_VOCAB, _PAD, _IGNORED = 3, 2, -100
PHRASE_LISTS = ([[0, 1], [1, 1, 0, 0]], [[0, 0, 1], [1, 0]])

MODEL_INPUTS = {
    "tokens": PerToken(0, _VOCAB - 1, dtype=int),
    "labels": PerToken(0, _VOCAB - 1, dtype=int, pad=_IGNORED),
}
STEP_INPUTS = {
    "tokens": PerToken(0, _VOCAB - 1, dtype=int),
    "labels": PerToken(0, _VOCAB - 1, dtype=int, scored=True),
}
PROCESSOR_INPUTS = {
    "tokens": PerToken(0, _PAD - 1, dtype=int, pad=_PAD),
    "scores": PerRow(shape=(_VOCAB,)),
    "phrase_list": PerRow(-1, len(PHRASE_LISTS) - 1, dtype=int),
}


def require_transformers() -> None:
    if find_spec("transformers") is None:
        raise Unsupported("transformers is not installed")


def _once(build: Callable[[ModuleType], Any]) -> Callable[[ModuleType], Any]:
    @cache
    def built(accelerated: ModuleType) -> Any:
        require_transformers()
        return build(accelerated)

    return built


def _model() -> Any:
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes: dict[str, Any] = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    # Large weights make attention sharp, so that a wrong mask or position moves the outputs a lot.
    config = LlamaConfig(**sizes, vocab_size=_VOCAB, num_attention_heads=1, initializer_range=0.5)
    return LlamaForCausalLM(config).eval()


@_once
def _packed(accelerated: ModuleType) -> Any:
    return accelerated.PackedModel(_model())


def logprobs(accelerated: ModuleType, tokens: Tensor, labels: Tensor, mask: Tensor) -> Tensor:
    """Each row is a request, padding and all. An idle row is a request for no output."""
    packed, active = _packed(accelerated), mask.any(dim=1).tolist()
    requests = [
        accelerated.Request(row, target_tokens=own if asks else None, no_grad=True)
        for row, own, asks in zip(tokens, labels, active, strict=True)
    ]
    found = [output.target_logprobs for output in packed(accelerated.Planner(packed.shape).plan(requests))]
    return torch.stack([torch.zeros(mask.shape[1]) if row is None else row for row in found])


@_once
def _replicated(accelerated: ModuleType) -> tuple[Any, Any]:
    model = _model().double()  # Few gaps are then wide enough to have their rounding measured, which is slow.
    return model, accelerated.PackedModel(DistributedDataParallel(model))


def training_step(
    accelerated: ModuleType,
    tokens: Tensor,
    labels: Tensor,
    lengths: Tensor,
    loss_mask: Tensor,
    micro_batch_size: int,
) -> dict[str, Tensor | None]:
    """The weights' gradients after one step. On a CPU, a wave is one item: here, a micro-batch."""
    model, packed = _replicated(accelerated)
    model.zero_grad()
    rows = zip(
        tokens.split(lengths.tolist()), labels.where(loss_mask, _IGNORED).split(lengths.tolist()), strict=True
    )
    requests = [accelerated.Request(row, target_tokens=own) for row, own in rows if len(row)]
    items = [
        requests[start : start + micro_batch_size] for start in range(0, len(requests), micro_batch_size)
    ]
    scored = loss_mask.sum()
    dist.all_reduce(scored)
    planner, meter = accelerated.Planner(packed.shape), accelerated.MemoryMeter("cpu")
    for batch in accelerated.run_waves(planner, items, packed, meter):
        loss = -sum(output.target_logprobs.sum() for item in batch.outputs for output in item)
        batch.backward(loss * dist.get_world_size() / scored)
    return {name: weight.grad for name, weight in model.named_parameters()}


@_once
def _trees(accelerated: ModuleType) -> list[Any]:
    return [*(accelerated.BoostingTree.from_token_ids(phrases, _VOCAB) for phrases in PHRASE_LISTS), None]


def boosted(
    accelerated: ModuleType, tokens: Tensor, scores: Tensor, phrase_list: Tensor, mask: Tensor
) -> Tensor:
    """The padding is moved to the left, where `generate` has it. Phrase list -1 is none."""
    trees = [_trees(accelerated)[index] for index in phrase_list.tolist()]
    input_ids = tokens.gather(1, mask.long().argsort(dim=1, stable=True))
    return accelerated.PhraseBoostingLogitsProcessor(trees)(input_ids, scores.float())
