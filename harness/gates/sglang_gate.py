"""The gate of SGLang: its sampling state, token tables, prefix cache and LoRA slots, as pools.

This file declares the targets. The classes that drive SGLang are in the package
`bystander.harness.gates.engines`. To edit those too, copy its folder beside this file and import `engines`.
"""

from functools import partial

from hypothesis import strategies as st

from bystander.harness import Gate
from bystander.harness.gates.engines import (
    sglang_loading,
    sglang_lora,
    sglang_pools,
    sglang_scheduler,
    shared,
)

RECOGNISED_BY = "sglang/srt/sampling/sampling_params.py"
WITH_PACKAGES = ["cachetools", "msgspec"]  # No stand-in can do their work.

sglang_loading.load()

gate = Gate(
    "SGLang",
    [
        "Covers: each sampling option, the token pools, the prefix caches and the LoRA pool, called in the "
        "scheduler's order with no model.",
        "Leaves out: the scheduler's loop, overlap, chunked prefill, speculative decoding, pages of more "
        "than one token, the Rust tree, and the kernels.",
    ],
)
scheduled = partial(gate.pool, slots=sglang_scheduler.SLOTS, idle=False)

# The last token is never a stop token, so that every request has one left to sample.
tokens = st.integers(0, shared.VOCAB_SIZE - 2)
prompts = st.lists(tokens, min_size=1, max_size=5)
SAMPLING = {
    "temperature": st.sampled_from([0.0, 0.5, 2.0]),
    "top_k": st.integers(1, shared.VOCAB_SIZE - 1),
    "top_p": st.sampled_from([0.5, 0.8]),
    "min_p": st.sampled_from([0.3, 0.6]),
    "penalties": st.dictionaries(
        st.sampled_from(["frequency_penalty", "presence_penalty", "repetition_penalty"]),
        st.sampled_from([0.5, 1.5]),
        min_size=1,
    ),
    "logit_bias": st.dictionaries(tokens.map(str), st.sampled_from([1.0, -2.0]), min_size=1, max_size=3),
    "min_new_tokens": st.tuples(st.integers(1, 6), st.lists(tokens, min_size=1, max_size=3, unique=True)),
    "logit_processor": st.tuples(st.sampled_from(["raise", "lower"]), tokens),
}

# One fault hides the next, so each option has a target of its own.
optional = {name: st.none() | values for name, values in SAMPLING.items()}
for option, values in optional.items():
    pool = partial(sglang_pools.Sampling, needs=option if option == "logit_bias" else None)
    scheduled({"prompt": prompts, option: values}, name=f"sampling.{option}")(pool)
scheduled({"prompt": prompts, **optional}, name="sampling.all")(sglang_pools.Sampling)
gate.preload(*sglang_pools.MODULES, target="sampling.*")

# With two tokens to choose from, prefixes are often shared.
cached = {
    "prompt": st.lists(st.integers(0, 1), min_size=1, max_size=7),
    "output": st.integers(0, 1),
    "key": st.sampled_from([None, None, None, "k"]),
}
scheduled(cached, name="tables.tokens")(partial(sglang_pools.CachedTokens, "off"))
for kind in ("radix", "unified"):
    scheduled(cached, name=f"prefix_cache.{kind}")(partial(sglang_pools.CachedTokens, kind))
gate.preload("sglang.srt.mem_cache.unified_radix_cache", target="prefix_cache.unified")

used = {"adapter": st.sampled_from([None, *range(1, 7)])}
perhaps_unused = {**used, "unused": st.booleans()}
gate.pool(used, slots=sglang_lora.SLOTS, name="lora.used")(sglang_lora.Adapters)
gate.pool(perhaps_unused, slots=sglang_lora.SLOTS, name="lora.loaded")(sglang_lora.Adapters)
gate.pool(perhaps_unused, slots=sglang_lora.SLOTS, name="lora.pinned")(
    partial(sglang_lora.Adapters, pin=True)
)
gate.preload(*sglang_lora.MODULES, target="lora.*")
