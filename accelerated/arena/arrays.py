"""The few array operations that NumPy and Torch spell differently, so that one algorithm runs on both.

On a CPU, scoring a batch is some sixty small operations, and NumPy dispatches them several times faster.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

Array = Any  # A NumPy array or a tensor, whichever the operations in use work on.


class NumpyOps:
    xp: Any = np
    last_write_wins = True  # In an assignment that names one element twice.

    def view(self, tensor: Tensor) -> Array:
        return tensor.numpy()

    def rows(self, table: Array, indices: Array) -> Array:
        return table.take(indices, axis=0)

    def widen(self, integers: Array) -> Array:
        return integers.astype(np.int64)

    def arange(self, count: int) -> Array:
        return np.arange(count)

    def repeat(self, values: Array, counts: Array) -> Array:
        return values.repeat(counts)

    def empty_integers(self, count: int) -> Array:
        return np.empty(count, np.int64)

    def maximum_at(self, target: Array, indices: Array, values: Array) -> None:
        np.maximum.at(target, indices, values)


class TorchOps:
    xp: Any = torch
    last_write_wins = False

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def view(self, tensor: Tensor) -> Array:
        return tensor

    def rows(self, table: Array, indices: Array) -> Array:
        return table[indices]

    def widen(self, integers: Array) -> Array:
        return integers.long()

    def arange(self, count: int) -> Array:
        return torch.arange(count, device=self.device)

    def repeat(self, values: Array, counts: Array) -> Array:
        return values.repeat_interleave(counts)

    def empty_integers(self, count: int) -> Array:
        return torch.empty(count, dtype=torch.int64, device=self.device)

    def maximum_at(self, target: Array, indices: Array, values: Array) -> None:
        target.scatter_reduce_(0, indices, values, "amax")


Ops = NumpyOps | TorchOps


def ops_for(tensor: Tensor) -> Ops:
    return NumpyOps() if tensor.is_cpu else TorchOps(tensor.device)
