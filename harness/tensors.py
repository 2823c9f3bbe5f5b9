"""For adapters: turns the plain data of the arena and planner protocols into tensors, and back."""

from .families.requests import grad_mode, placement, request_fields
from .families.tensor_arena import TensorArena, kernel_features

__all__ = ["TensorArena", "grad_mode", "kernel_features", "placement", "request_fields"]
