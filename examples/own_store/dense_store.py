"""Stands for your own code: a store of dense score tables, one for each stream, in two shared arrays."""

import math

import numpy as np


class DenseStore:
    def __init__(self, vocab_size: int) -> None:
        self.scores = np.zeros((0, vocab_size), np.float32)
        self.targets = np.zeros((0, vocab_size), np.int64)
        self.slots: list[tuple[int, int] | None] = []  # Offset and length, or None when free.

    def add(self, scores: np.ndarray, targets: np.ndarray, alpha: float) -> int:
        if scores.shape[1] != self.scores.shape[1] or not math.isfinite(alpha):
            raise ValueError("wrong vocabulary, or alpha is not finite")
        if None not in self.slots:
            self.slots.append(None)
        model_id = self.slots.index(None)
        self.slots[model_id] = (len(self.scores), len(scores))
        with np.errstate(over="ignore"):
            self.scores = np.concatenate([self.scores, scores * np.float32(alpha)])
        self.targets = np.concatenate([self.targets, targets])
        return model_id

    def remove(self, model_id: int) -> None:
        if (slot := self._slot(model_id)) is None:
            raise ValueError(f"model {model_id} is not live")
        offset, length = slot
        self.scores = np.delete(self.scores, range(offset, offset + length), axis=0)
        self.targets = np.delete(self.targets, range(offset, offset + length), axis=0)
        self.slots[model_id] = None
        self.slots = [(s[0] - length, s[1]) if s and s[0] > offset else s for s in self.slots]

    def row(self, model_id: int, state: int) -> tuple[np.ndarray, np.ndarray]:
        offset, length = self._slot(model_id) or (0, 0)
        if not 0 <= state < length:
            return np.zeros(self.scores.shape[1], np.float32), np.full(self.scores.shape[1], -1)
        return self.scores[offset + state], self.targets[offset + state]

    def _slot(self, model_id: int) -> tuple[int, int] | None:
        return self.slots[model_id] if 0 <= model_id < len(self.slots) else None
