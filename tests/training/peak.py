"""Counts the bytes of live tensors on a CPU, where torch keeps no such figure."""

import weakref

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class Peak(TorchDispatchMode):
    """peak_bytes: the most that was held at once by the tensors made inside. A kernel's scratch is unseen."""

    def __init__(self):
        super().__init__()
        self.peak_bytes = self._live_bytes = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        given = storages((args, kwargs))
        for address, storage in storages(result).items():
            if address not in given:
                self._add(storage.nbytes())
                weakref.finalize(storage, self._add, -storage.nbytes())
        return result

    def _add(self, size_bytes):
        self._live_bytes += size_bytes
        self.peak_bytes = max(self.peak_bytes, self._live_bytes)


def storages(values):
    found = (each.untyped_storage() for each in tree_leaves(values) if isinstance(each, torch.Tensor))
    return {storage.data_ptr(): storage for storage in found}
