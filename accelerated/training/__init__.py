"""The planner round a real forward and backward: measured waves, and packed execution of a causal LM."""

from .loop import Batch, WaveMemoryError, run_waves
from .meter import MemoryMeter
from .model import PackedModel
from .outputs import Output, TopK

__all__ = ["Batch", "MemoryMeter", "Output", "PackedModel", "TopK", "WaveMemoryError", "run_waves"]
