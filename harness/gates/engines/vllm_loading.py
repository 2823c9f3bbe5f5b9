"""Loads vLLM with no compiled code, no device and none of its large dependencies."""

import importlib
import os
import re
from typing import Any

import torch

from bystander.harness import stand_ins
from bystander.harness.gates.any_release import part
from bystander.properties import Member

from .shared import LARGE_PACKAGES, MAX_LENGTH, prepare_process

_GIVEN = {
    "regex": re,
    # Some releases pin this one copy whatever the platform says.
    "vllm.lora.punica_wrapper.utils.async_tensor_h2d": torch.tensor,
    "vllm.distributed.parallel_state.get_tensor_model_parallel_rank": lambda: 0,
    "vllm.distributed.parallel_state.get_tensor_model_parallel_world_size": lambda: 1,
    # vLLM turns Triton off where it finds no GPU, and the interpreter needs none.
    "vllm.triton_utils.importing.HAS_TRITON": True,
    # The top-k and top-p kernel asks the GPU for its size, so vLLM's own Torch form of it runs.
    "vllm.v1.sample.ops.topk_topp_sampler.HAS_TRITON": False,
}


def load() -> None:
    prepare_process("vLLM")
    os.environ.update(VLLM_CONFIGURE_LOGGING="0", VLLM_PLUGINS="")
    with stand_ins(*LARGE_PACKAGES, given=_GIVEN, lazy="vllm"):
        interface = importlib.import_module("vllm.platforms.interface")

        class Plain(interface.UnspecifiedPlatform):
            device_type = "cpu"
            dispatch_key = "CPU"

            @classmethod
            def is_pin_memory_available(cls) -> bool:
                return False

            @classmethod
            def import_kernels(cls) -> None:
                pass

            @classmethod
            def get_punica_wrapper(cls) -> str:
                return "vllm.lora.punica_wrapper.punica_cpu.PunicaWrapperCPU"

        vars(importlib.import_module("vllm.platforms"))["current_platform"] = Plain()
        importlib.import_module("vllm.sampling_params")


def sampling_params(member: Member) -> Any:
    """Options that are None keep vLLM's default."""
    options = {name: value for name, value in member.options.items() if value is not None}
    for other in ("prompt", "output", "adapter", "salt"):
        options.pop(other, None)
    bad_words = options.pop("bad_words", None)
    options |= options.pop("penalties", {})
    if "min_tokens" in options:
        options["min_tokens"], options["stop_token_ids"] = options["min_tokens"]
    params = part("vllm.sampling_params:SamplingParams")(max_tokens=MAX_LENGTH, **options)
    params._bad_words_token_ids = bad_words  # The tokenizer's job.
    return params


def lora_request(adapter: int | None) -> Any:
    return part("vllm.lora.request:LoRARequest")(f"adapter-{adapter}", adapter, "unread") if adapter else None


def sampled_view(params: Any, probabilities: Any, token: Any) -> dict[str, Any]:
    """Probabilities, since a neighbour's top-p may turn a logit that is already impossible into -inf."""
    repeatable = params.temperature == 0 or params.seed is not None
    return {"probabilities": probabilities, **({"token": int(token)} if repeatable else {})}
