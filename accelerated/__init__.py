"""Production code: a phrase-boosting arena and a memory planner."""

import importlib
from typing import TYPE_CHECKING, Any

from .arena import ArenaFullError, BiasingArena, BoostingTree, Layout, Slot
from .decoders import install_in_nemo
from .phrases import Phrase, read_phrases
from .planner import (
    Admission,
    AdmissionError,
    Cost,
    ModelShape,
    PackedGroup,
    Plan,
    Planner,
    RankError,
    Request,
    Wave,
)

if TYPE_CHECKING:
    from .decoders import PhraseBoostingLogitsProcessor
    from .training import Batch, MemoryMeter, Output, PackedModel, TopK, WaveMemoryError, run_waves

__all__ = [
    "Admission",
    "AdmissionError",
    "ArenaFullError",
    "Batch",
    "BiasingArena",
    "BoostingTree",
    "Cost",
    "Layout",
    "MemoryMeter",
    "ModelShape",
    "Output",
    "PackedGroup",
    "PackedModel",
    "Phrase",
    "PhraseBoostingLogitsProcessor",
    "Plan",
    "Planner",
    "RankError",
    "Request",
    "Slot",
    "TopK",
    "Wave",
    "WaveMemoryError",
    "install_in_nemo",
    "read_phrases",
    "run_waves",
]


def __getattr__(name: str) -> Any:
    """The remaining names load at first use: one needs transformers, and training loads torch's compiler."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    part = "decoders" if name == "PhraseBoostingLogitsProcessor" else "training"
    return getattr(importlib.import_module(f".{part}", __name__), name)
