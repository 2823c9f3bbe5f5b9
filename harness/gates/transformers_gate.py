"""The gate of Hugging Face's transformers: each architecture as a tiny model, and the rules of `generate`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers import generation

from bystander.harness import Gate, Unsupported
from bystander.harness.gates.models.declaring import declare_models
from bystander.properties import PerRow, PerToken

RECOGNISED_BY = "transformers/modeling_utils.py"
WITH_DEPS = True

gate = Gate(
    "transformers",
    [
        "Covers: each decoder, encoder, encoder-decoder of text and speech encoder, with small random "
        "weights, and the logits processors and stopping criteria that need no tokenizer or second model.",
        "Leaves out: images, training, quantised and static caches, and the kernels of other packages.",
    ],
)
declare_models(gate)

VOCABULARY_SIZE, PAD, EOS, NEW_TOKENS = 6, 0, 1, 2
INPUTS = {
    "ids": PerToken(2, VOCABULARY_SIZE - 1, dtype=int, pad=PAD),
    "scores": PerRow(shape=(VOCABULARY_SIZE,)),
}

# By the option of `generate`: its class, and its arguments for a prompt of some width.
RULES: dict[str, tuple[str, Callable[[int], tuple[Any, ...]]]] = {
    "repetition_penalty": ("RepetitionPenaltyLogitsProcessor", lambda width: (1.5,)),
    "no_repeat_ngram_size": ("NoRepeatNGramLogitsProcessor", lambda width: (2,)),
    "min_length": ("MinLengthLogitsProcessor", lambda width: (6, EOS)),
    "min_new_tokens": ("MinNewTokensLengthLogitsProcessor", lambda width: (width, NEW_TOKENS + 1, EOS)),
    "sequence_bias": ("SequenceBiasLogitsProcessor", lambda width: ({(2, 3): 1.0, (4, 2, 3, 5): -1.0},)),
    "bad_words_ids": ("NoBadWordsLogitsProcessor", lambda width: ([[2, 3], [4]], EOS)),
    "forced_eos_token_id": ("ForcedEOSTokenLogitsProcessor", lambda width: (width + NEW_TOKENS + 1, EOS)),
    "exponential_decay_length_penalty": (
        "ExponentialDecayLengthPenalty",
        lambda width: ((1, 1.5), EOS, width),
    ),
    "suppress_tokens": ("SuppressTokensLogitsProcessor", lambda width: ([3],)),
    "temperature": ("TemperatureLogitsWarper", lambda width: (0.7,)),
    "top_k": ("TopKLogitsWarper", lambda width: (3,)),
    "top_p": ("TopPLogitsWarper", lambda width: (0.8,)),
    "min_p": ("MinPLogitsWarper", lambda width: (0.2,)),
    "typical_p": ("TypicalLogitsWarper", lambda width: (0.8,)),
    "epsilon_cutoff": ("EpsilonLogitsWarper", lambda width: (0.1,)),
    "eta_cutoff": ("EtaLogitsWarper", lambda width: (0.1,)),
    "max_length": ("MaxLengthCriteria", lambda width: (6,)),
    "max_new_tokens": ("MaxLengthCriteria", lambda width: (width + NEW_TOKENS,)),
    "eos_token_id": ("EosTokenCriteria", lambda width: (torch.tensor([3]),)),
}


def apply_rule(option: str, ids: Tensor, scores: Tensor, mask: Tensor) -> Tensor:
    """To a prompt that is padded on the left, and the tokens that have followed it."""
    name, arguments = RULES[option]
    if not hasattr(generation, name):
        raise Unsupported(f"this release has no {name}")
    return getattr(generation, name)(*arguments(ids.shape[1] - NEW_TOKENS))(ids, scores)


for option in RULES:
    gate.masked(
        INPUTS,
        output="row",
        layout="left",
        also="row-alone",
        skip=["values-inert", "idle-row-inert"],
        min_tokens=NEW_TOKENS + 1,
        max_tokens=34,
        name=f"generation.{option}",
    )(partial(apply_rule, option))
