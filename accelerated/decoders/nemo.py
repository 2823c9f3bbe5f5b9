"""Puts a `BiasingArena` in the place of NeMo's per-stream biasing store."""

import importlib
from typing import Any

from ..arena import BiasingArena

_COMPUTER_MODULE = "nemo.collections.asr.parts.submodules.transducer_decoding.label_looping_base"
# The way down from a pipeline, through a model and its decoding, to the object that runs the loop.
_INWARD_ATTRIBUTES = ("decoding_computer", "decoding", "asr_model")


def install_in_nemo(
    decoder: Any, *, use_triton: bool | None = None, max_bytes: int | None = None
) -> BiasingArena:
    """Give a NeMo RNNT or TDT decoder a new, empty arena, and return it.

    `decoder` is a model, a streaming pipeline, a model's `decoding`, or a greedy batched decoder; it must use
    label looping. Call this before decoding starts, and again after `change_decoding_strategy`, which builds
    a new decoder. It turns per-stream biasing on. `use_triton` and `max_bytes` are as in `BiasingArena`.
    """
    computer = _find_computer(decoder)
    if _holds_models(computer.biasing_multi_model):
        raise ValueError(
            "the decoder already holds phrase lists, whose ids would be lost; "
            "install the arena before adding any, or remove them first"
        )
    arena = BiasingArena(
        computer._blank_index, computer.reset_cuda_graphs_state, use_triton, max_bytes=max_bytes
    )
    computer.biasing_multi_model = arena
    if not arena.compatible_with_cuda_graphs():
        # Both, since NeMo turns graphs back on after training unless they are disallowed.
        computer.allow_cuda_graphs = False
        computer.disable_cuda_graphs()
    computer.reset_cuda_graphs_state()  # Graphs captured so far read the old store.
    return arena


def _find_computer(decoder: Any) -> Any:
    try:
        label_looping = importlib.import_module(_COMPUTER_MODULE).GreedyBatchedLabelLoopingComputerBase
    except ImportError as error:
        raise ImportError(
            f"install_in_nemo needs NeMo 3.0 or later: pip install 'bystander[nemo]' ({error})"
        ) from error
    found = decoder
    while not isinstance(found, label_looping):
        inner = (getattr(found, name, None) for name in _INWARD_ATTRIBUTES)
        deeper = next((part for part in inner if part is not None), None)
        if deeper is None:
            raise TypeError(
                f"{type(found).__name__} takes no per-stream phrase lists. NeMo has them only in RNNT and "
                "TDT models with strategy 'greedy_batch' and loop_labels=True, not in beam or CTC decoding"
            )
        found = deeper
    return found


def _holds_models(store: Any) -> bool:
    if store is None:
        return False
    # NeMo's own `has_models` stays true after the last removal.
    return bool(store.model2active.any()) if hasattr(store, "model2active") else store.has_models()
