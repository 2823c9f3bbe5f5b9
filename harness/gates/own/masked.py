"""`PackedModel` and the logits processor, as functions of a padded batch. Both need transformers."""

from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from bystander.harness import Unsupported
from bystander.properties import PerRow, PerToken

SLOW_IMPORTS = (
    "transformers.models.llama.modeling_llama",
    "accelerated.training",
    "accelerated.decoders.logits_processor",
)

# With so few tokens, rows often share a prefix, and texts often match a phrase.
_VOCAB, _PAD, _IGNORED = 3, 2, -100
_PHRASE_LISTS = ([[0, 1], [1, 1, 0, 0]], [[0, 0, 1], [1, 0]])

MODEL_INPUTS = {
    "tokens": PerToken(0, _VOCAB - 1, dtype=int),
    "labels": PerToken(0, _VOCAB - 1, dtype=int, pad=_IGNORED),
}
PROCESSOR_INPUTS = {
    "tokens": PerToken(0, _PAD - 1, dtype=int, pad=_PAD),
    "scores": PerRow(shape=(_VOCAB,)),
    "phrase_list": PerRow(-1, len(_PHRASE_LISTS) - 1, dtype=int),
}


def _once(build: Callable[[ModuleType], Any]) -> Callable[[ModuleType], Any]:
    @cache
    def built(accelerated: ModuleType) -> Any:
        if find_spec("transformers") is None:
            raise Unsupported("transformers is not installed")
        return build(accelerated)

    return built


@_once
def _packed(accelerated: ModuleType) -> Any:
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes: dict[str, Any] = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    # Large weights make attention sharp, so that a wrong mask or position moves the outputs a lot.
    config = LlamaConfig(**sizes, vocab_size=_VOCAB, num_attention_heads=1, initializer_range=0.5)
    return accelerated.PackedModel(LlamaForCausalLM(config).eval())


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
def _trees(accelerated: ModuleType) -> list[Any]:
    return [*(accelerated.BoostingTree.from_token_ids(phrases, _VOCAB) for phrases in _PHRASE_LISTS), None]


def boosted(
    accelerated: ModuleType, tokens: Tensor, scores: Tensor, phrase_list: Tensor, mask: Tensor
) -> Tensor:
    """The padding is moved to the left, where `generate` has it. Phrase list -1 is none."""
    trees = [_trees(accelerated)[index] for index in phrase_list.tolist()]
    input_ids = tokens.gather(1, mask.long().argsort(dim=1, stable=True))
    return accelerated.PhraseBoostingLogitsProcessor(trees)(input_ids, scores.float())
