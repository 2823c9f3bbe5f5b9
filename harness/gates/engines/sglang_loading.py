"""Loads SGLang with no compiled code, no device and none of its large dependencies."""

import importlib
import json
import pickle
from contextlib import ExitStack
from functools import cache

from bystander.harness import stand_ins
from bystander.harness.gates.any_release import has, part

from .shared import LARGE_PACKAGES, prepare_process

# SGLang's modules for models and for serving, which its batches import and never call.
_OWN = (
    "sglang.srt.configs.model_config",
    "sglang.srt.entrypoints",
    "sglang.srt.function_call",
    "sglang.srt.layers.quantization",
    "sglang.srt.layers.rotary_embedding",
    "sglang.srt.parser",
    "sglang.srt.reasoning_parser",
    "triton.runtime.cache",  # The oldest releases import names that Triton has since dropped.
)
_GIVEN = {
    # The probe for AMX calls a private function of an older torch.
    "sglang.srt.utils.cpu_has_amx_support": lambda: False,
    "sglang.srt.utils.common.cpu_has_amx_support": lambda: False,
    "dill": pickle,
    "orjson.loads": json.loads,
    "meteorjson.loads": json.loads,
}
_SERVER_ARGUMENTS = {
    "device": "cpu",
    "attention_backend": "torch_native",  # With it, token tables are written by Torch and not by a kernel.
    "page_size": 1,
    "enable_custom_logit_processor": True,
}
_ONE_RANK = {"tp_rank": 0, "attn_tp_rank": 0, "moe_ep_rank": 0, "moe_tp_rank": 0}
_ENTERED = ExitStack()


def load() -> None:
    prepare_process("SGLang")
    with stand_ins(*LARGE_PACKAGES, *_OWN, given=_GIVEN, lazy="sglang"):
        importlib.import_module("sglang.srt.managers.schedule_batch")


@cache
def publish_server_arguments() -> None:
    """Each generation of SGLang keeps them in a global of its own."""
    context = (
        importlib.import_module("sglang.srt.runtime_context") if has("sglang.srt.runtime_context") else None
    )
    batches = importlib.import_module("sglang.srt.managers.schedule_batch")
    if context and hasattr(context, "get_context") and hasattr(context.get_context(), "override_server_args"):
        context.get_context().override_server_args(**_SERVER_ARGUMENTS).install()
        _ENTERED.enter_context(context.get_parallel().override(**_ONE_RANK))
    elif hasattr(batches, "global_server_args_dict"):
        batches.global_server_args_dict.update(_SERVER_ARGUMENTS)
    else:
        arguments = part("sglang.srt.server_args:ServerArgs")(model_path="dummy", **_SERVER_ARGUMENTS)
        part("sglang.srt.server_args:set_global_server_args_for_scheduler")(arguments)
