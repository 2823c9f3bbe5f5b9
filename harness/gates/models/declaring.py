"""Puts architectures and checkpoints into a gate, and says plainly why one cannot be had."""

import warnings
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any

import psutil
import torch
import tqdm
import transformers
from transformers import AutoConfig, GenerationMixin, PreTrainedModel  # noqa: F401 - All models share these imports.

from bystander.harness import CannotRun, Gate

from . import sizes
from .kinds import architectures, kind_of, loader_of, ways_not_offered
from .tiny import build_tiny

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
tqdm.tqdm.monitor_interval = 0  # Its thread would make each law load its model again.
warnings.filterwarnings("ignore", module="transformers")


# Checkpoints often lack these, and no way uses them.
_UNUSED_WEIGHTS = ("pooler", "masked_spec_embed")
_TASK_HEADS = ("Classification", "QuestionAnswering", "MultipleChoice")


def _config_of(name: str, trust_remote_code: bool) -> Any:
    if Path(name, "adapter_config.json").is_file() and not Path(name, "config.json").is_file():
        raise CannotRun(f"{name} is a PEFT adapter. Merge it into its base, or load both in `gate.model`")
    try:
        return AutoConfig.from_pretrained(name, trust_remote_code=trust_remote_code)
    except (OSError, ValueError) as error:
        if "trust_remote_code" in str(error):
            raise CannotRun(f"{name} has code of its own. To run it, pass --trust-remote-code") from None
        near = get_close_matches(name, architectures(), n=1)
        advice = f" For the architecture, write --tiny {near[0]}" if near else ""
        raise CannotRun(
            f"cannot get the config of {name}: {' '.join(str(error).split())[:400]}{advice}"
        ) from None


def _require_room(config: Any, kind: str, name: str, options: dict[str, Any]) -> None:
    with torch.device("meta"):
        weights = loader_of(config, kind).from_config(config, **options).parameters()
        size_bytes = sum(each.numel() * each.element_size() for each in weights)
    if size_bytes > (free_bytes := psutil.virtual_memory().available):
        raise CannotRun(
            f"it takes {size_bytes / 2**30:.1f} GiB, and {free_bytes / 2**30:.1f} GiB of memory are free. "
            f"--tiny {name} checks its config with small random weights"
        )


def _has_a_window(config: Any) -> bool:
    return hasattr(config, "num_mel_bins") and hasattr(config, "max_source_positions")


def _require_weights(model: Any, missing: Iterable[str], name: str) -> None:
    """Those under the head, which transformers would fill at random."""
    prefix = "" if model.base_model is model else f"{model.base_model_prefix}."
    needed = sorted(
        key for key in missing if key.startswith(prefix) and not any(each in key for each in _UNUSED_WEIGHTS)
    )
    if needed:
        raise CannotRun(
            f"its files lack {len(needed)} of the weights, such as {needed[0]}. "
            f"--tiny {name} checks its config with small random weights"
        )


def _left_out(config: Any, name: str, tiny: bool) -> list[str]:
    heads = [head for head in getattr(config, "architectures", None) or () if head.endswith(_TASK_HEADS)]
    notes = [f"Of {name}, only the layers under its head are checked, and not {head}." for head in heads]
    if _has_a_window(config) and not tiny:
        notes.append(f"The window of {name} is cut to its first {sizes.WINDOW_POSITIONS} positions.")
    return notes


def _load(config: Any, kind: str, name: str, options: dict[str, Any]) -> Any:
    _require_room(config, kind, name, options)
    model, loaded = loader_of(config, kind).from_pretrained(name, output_loading_info=True, **options)
    _require_weights(model, loaded["missing_keys"], name)
    if _has_a_window(config):
        encoder, positions = model.get_encoder(), sizes.WINDOW_POSITIONS
        encoder.embed_positions = torch.nn.Embedding.from_pretrained(
            encoder.embed_positions.weight[:positions]
        )
        model.config.max_source_positions = encoder.max_source_positions = positions
    return model


def _tiny_architecture(name: str, kind: str, options: dict[str, Any]) -> Any:
    return build_tiny(AutoConfig.for_model(name), kind, **options)


def declare_models(
    gate: Gate,
    names: Sequence[str] | None = None,
    *,
    tiny: bool = True,
    dtype: str = "float32",
    attention: str | None = None,
    device: str = "cpu",
    max_tokens: int | None = None,
    trust_remote_code: bool = False,
) -> None:
    """Each name is a checkpoint's, or with `tiny` an architecture's. With None, it is every architecture."""
    is_old = tuple(map(int, transformers.__version__.split(".")[:2])) < (4, 56)
    options = {
        "torch_dtype" if is_old else "dtype": getattr(torch, dtype),
        "trust_remote_code": trust_remote_code,
    }
    options |= {"attn_implementation": attention} if attention else {}
    known = architectures()
    for name in known if names is None else names:
        if tiny and name in known and not Path(name, "config.json").is_file():
            kind, build = known[name], partial(_tiny_architecture, name, known[name], options)
            not_offered = ways_not_offered(name)
        else:
            config = _config_of(name, trust_remote_code)
            kind, build = kind_of(config, name), partial(_load, config, kind_of(config, name), name, options)
            not_offered = ways_not_offered(config.model_type)
            if tiny:
                build = partial(build_tiny, config, kind, is_a_checkpoints=True, **options)
            gate.notes = [*gate.notes, *_left_out(config, name, tiny)]
        gate.model(build, name=name, kind=kind, max_tokens=max_tokens, device=device, not_offered=not_offered)
