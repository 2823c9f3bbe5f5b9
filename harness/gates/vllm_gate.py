"""The gate of vLLM: its sampling state, token and block tables, prefix cache and LoRA slots, as pools.

This file declares the targets. The classes that drive vLLM are in the package
`bystander.harness.gates.engines`. To edit those too, copy its folder beside this file and import `engines`.
"""

from functools import partial

from hypothesis import strategies as st

from bystander.harness import Gate
from bystander.harness.gates.any_release import has
from bystander.harness.gates.engines import (
    shared,
    vllm_input_batch,
    vllm_loading,
    vllm_lora,
    vllm_prefix_cache,
    vllm_request_state,
)

RECOGNISED_BY = "vllm/sampling_params.py"
WITH_PACKAGES = ["cachetools", "msgspec"]  # No stand-in can do their work.

vllm_loading.load()
OLDER = has("vllm.v1.worker.gpu_input_batch")
runner = vllm_input_batch if OLDER else vllm_request_state

gate = Gate(
    "vLLM",
    [
        f"The runner that is checked is {'InputBatch' if OLDER else 'v1/worker/gpu'}. It, the cache "
        "and the LoRA manager are called in the scheduler's order, with no model.",
        "Covers: each sampling option, the token and block tables, the prefix cache and the LoRA slots.",
        "Leaves out: the scheduler itself, chunked prefill, speculative decoding, asynchronous scheduling, "
        "the kernels of attention, LoRA, top-k and top-p, and more than one rank.",
    ],
)

# The last token is always allowed and never banned, so that every request has one left to sample.
LAST = shared.VOCAB_SIZE - 1
tokens = st.integers(0, LAST - 1)
prompts = st.lists(tokens, min_size=1, max_size=5)
adapters = st.none() | st.integers(1, 3)
SAMPLING = {
    "temperature": st.sampled_from([0.0, 0.5, 2.0]),
    "seed": st.integers(0, 9),
    "top_k": st.integers(1, LAST),
    "top_p": st.sampled_from([0.5, 0.8]),
    "min_p": st.sampled_from([0.3, 0.6]),
    "penalties": st.dictionaries(
        st.sampled_from(["frequency_penalty", "presence_penalty", "repetition_penalty"]),
        st.sampled_from([0.5, 1.5]),
        min_size=1,
    ),
    "logit_bias": st.dictionaries(tokens, st.sampled_from([1.0, -2.0]), min_size=1, max_size=3),
    "allowed_token_ids": st.sets(tokens, max_size=3).map(lambda allowed: [*sorted(allowed), LAST]),
    "bad_words": st.lists(st.lists(tokens, min_size=1, max_size=2), min_size=1, max_size=2),
    "min_tokens": st.tuples(st.integers(1, 2), st.lists(tokens, min_size=1, max_size=2, unique=True)),
}


def in_the_runner(name: str, pool: object, options: dict[str, st.SearchStrategy]) -> None:
    options = {"prompt": prompts, **options}
    # Probabilities pass through a logarithm in some batches only, which moves them by a few float32 ulps.
    gate.pool(options, slots=runner.SLOTS, rtol=1e-5, kernels=not OLDER, name=name)(pool)
    gate.preload(*runner.MODULES, target=name)


# One fault hides the next, so each option has a target of its own.
optional = {name: st.none() | values for name, values in SAMPLING.items()}
for option, values in optional.items():
    if OLDER and option == "allowed_token_ids":  # Moving a row and swapping two are both wrong here.
        in_the_runner(f"sampling.{option}", partial(runner.Sampling, reorder=False), {option: values})
        in_the_runner(f"sampling.{option}.reordered", runner.Sampling, {option: values})
    else:
        in_the_runner(f"sampling.{option}", runner.Sampling, {option: values})
in_the_runner("sampling.all", runner.Sampling, optional)
in_the_runner("tables.tokens", runner.Tokens, {"adapter": adapters})
in_the_runner("tables.blocks", runner.Blocks, {})

# With two tokens to choose from, prefixes are often shared.
cached = {
    "prompt": st.lists(st.integers(0, 1), min_size=1, max_size=7),
    "output": st.integers(0, 1),
    "salt": st.sampled_from([None, None, None, "s"]),
    "adapter": st.sampled_from([None, None, None, 1]),
}
for name, windows in {"full": (None,), "hybrid": (None, vllm_prefix_cache.WINDOW)}.items():
    declare = gate.pool(cached, slots=vllm_prefix_cache.SLOTS, name=f"prefix_cache.{name}")
    declare(partial(vllm_prefix_cache.PrefixCache, windows))
gate.preload(*vllm_prefix_cache.MODULES, target="prefix_cache.*")

used = {"adapter": st.sampled_from([None, *range(1, 7)])}
perhaps_unused = {**used, "unused": st.booleans()}
gate.pool(used, slots=vllm_lora.SLOTS, name="lora.used")(vllm_lora.Adapters)
gate.pool(used, slots=vllm_lora.SLOTS, name="lora.cpu")(vllm_lora.AdaptersOnCpu)
gate.pool(perhaps_unused, slots=vllm_lora.SLOTS, name="lora.loaded")(vllm_lora.Adapters)
gate.pool(perhaps_unused, slots=vllm_lora.SLOTS, name="lora.pinned")(partial(vllm_lora.Adapters, pin=True))
gate.preload(*vllm_lora.MODULES, target="lora.*")
