"""The gate of Hugging Face's transformers: each architecture as a tiny model, and the rules of `generate`."""

from functools import cache, partial
from typing import Any

import torch
import transformers
from torch import Tensor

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

VOCABULARY_SIZE, PAD, EOS, MAX_PROMPT_TOKENS = 6, 0, 1, 8
INPUTS = {
    "ids": PerToken(2, VOCABULARY_SIZE - 1, dtype=int, pad=PAD),
    "scores": PerRow(shape=(VOCABULARY_SIZE,)),
}
GREEDY_OPTIONS = {
    "repetition_penalty": 1.5,
    "no_repeat_ngram_size": 2,
    "min_length": 6,
    "min_new_tokens": 2,
    "sequence_bias": [[[2, 3], 1.0], [[4, 2, 3, 5], -1.0]],
    "bad_words_ids": [[2, 3], [4]],
    "forced_eos_token_id": EOS,
    "exponential_decay_length_penalty": (1, 1.5),
    "suppress_tokens": [3],
    "max_length": 2 * MAX_PROMPT_TOKENS,
    "max_new_tokens": 4,
    "eos_token_id": 3,
}
SAMPLING_OPTIONS = {
    "temperature": 0.7,
    "top_k": 3,
    "top_p": 0.8,
    "min_p": 0.2,
    "typical_p": 0.8,
    "epsilon_cutoff": 0.1,
    "eta_cutoff": 0.1,
}


@cache
def model_without_layers() -> Any:
    sizes: dict[str, Any] = {"hidden_size": 2, "num_attention_heads": 1, "num_hidden_layers": 0}
    config = transformers.LlamaConfig(vocab_size=VOCABULARY_SIZE, **sizes)
    return transformers.LlamaForCausalLM(config).eval()


def generate_with(option: str, ids: Tensor, scores: Tensor, mask: Tensor) -> list[Tensor]:
    """Each row's scores up to its last step, as the real `generate` leaves them.

    The model gives `scores` at every step, so only the option's own rule can see the padding.
    """
    model = model_without_layers()
    if not hasattr(model.generation_config, option):
        raise Unsupported(f"this release has no {option}")
    settings: dict[str, Any] = {"pad_token_id": PAD, "eos_token_id": EOS, "max_new_tokens": 3}
    if option in SAMPLING_OPTIONS:  # Later steps would follow from a random draw.
        settings |= {"do_sample": True, "max_new_tokens": 1, option: SAMPLING_OPTIONS[option]}
    else:
        settings[option] = GREEDY_OPTIONS[option]
    if option == "max_length":
        del settings["max_new_tokens"]
    with model.lm_head.register_forward_hook(lambda *_: scores[:, None].clone()):
        result = model.generate(
            ids,
            attention_mask=mask.long(),
            use_cache=False,
            output_scores=True,
            return_dict_in_generate=True,
            **settings,
        )
    is_end = result.sequences[:, ids.shape[1] :] == settings["eos_token_id"]
    is_running = is_end.cumsum(1) - is_end.long() == 0
    return [own[steps] for own, steps in zip(torch.stack(result.scores, dim=1), is_running, strict=True)]


gate.preload(model_without_layers, target="generation.*")
for option in (*GREEDY_OPTIONS, *SAMPLING_OPTIONS):
    gate.masked(
        INPUTS,
        output="row",
        layout="left",
        also="row-alone",
        skip=["values-inert", "idle-row-inert"],
        max_tokens=MAX_PROMPT_TOKENS,
        name=f"generation.{option}",
    )(partial(generate_with, option))
