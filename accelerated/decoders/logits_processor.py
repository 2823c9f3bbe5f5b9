"""Phrase boosting in transformers' `generate`. The only module here that imports transformers."""

import math
import warnings
from collections.abc import Sequence
from numbers import Real
from typing import NamedTuple

import torch

from ..arena import BiasingArena, BoostingTree

try:
    from transformers import LogitsProcessor
except ImportError as error:
    raise ImportError(
        f"PhraseBoostingLogitsProcessor needs transformers: pip install 'bystander[transformers]' ({error})"
    ) from error

# At 10, whisper-tiny writes a name over and over in clips where nobody said it. Half of that leaves a margin.
_LOOPING_STRENGTH = 5


class _Batch(NamedTuple):
    arena: BiasingArena
    model_ids: torch.Tensor
    roots: torch.Tensor


class PhraseBoostingLogitsProcessor(LogitsProcessor):
    """Adds `alpha` times a tree's scores to each row's next-token scores.

    `trees` is one tree for every row, or a list with a tree or None for each input of the batch. With a list,
    `num_beams` says how many rows `generate` makes of each input: its `num_beams`, or its
    `num_return_sequences` when sampling without beams. It is not inferred, because Whisper drops finished
    inputs from a batch, and a guess could then give one input's phrases to another.

    A row's match is worked out afresh from its last tokens on every call. So one processor serves any number
    of `generate` calls and any reordering of rows, and a phrase that the prompt begins is boosted to its end.
    An end-of-text token is in no phrase, so like any other it takes back an unfinished match's bonus.
    """

    supports_continuous_batching = False  # There, `input_ids` holds no row's history.

    def __init__(
        self,
        trees: BoostingTree | Sequence[BoostingTree | None],
        *,
        alpha: float = 1.0,
        num_beams: int = 1,
    ) -> None:
        self._shared = isinstance(trees, BoostingTree)
        self._trees = _checked_trees([trees] if isinstance(trees, BoostingTree) else trees)
        if not isinstance(alpha, Real) or not math.isfinite(alpha):
            raise ValueError(f"alpha must be a finite number, got {alpha!r}")
        if not isinstance(num_beams, int) or num_beams < 1:
            raise ValueError(f"num_beams must be a positive integer, got {num_beams!r}")
        self._alpha = float(alpha)
        self._num_beams = num_beams
        strength = max((tree._strength for tree in self._trees if tree is not None), default=0)
        if strength * self._alpha >= _LOOPING_STRENGTH:
            warnings.warn(
                f"a phrase has the score {strength:g} and alpha is {self._alpha:g}, so the model may write "
                f"it over and over where nobody said it. Bring the product near 1: alpha={1 / strength:.2g}",
                stacklevel=2,
            )
        self._depth_tokens = max((tree.depth for tree in self._trees if tree is not None), default=0)
        # Keyed by device and width, which only a call reveals, and in which a draft model may differ.
        self._batches: dict[tuple[torch.device, int], _Batch] = {}

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:  # pyright: ignore[reportIncompatibleMethodOverride]
        """`input_ids` [rows, length] and `scores` [rows, width] give new scores [rows, width]."""
        if input_ids.ndim != 2 or scores.ndim != 2 or len(input_ids) != len(scores):
            raise ValueError(
                "expected input_ids [rows, length] and scores [rows, width], "
                f"got {list(input_ids.shape)} and {list(scores.shape)}"
            )
        arena, model_ids, roots = self._batch_for(scores)
        # A state is the longest suffix that begins a phrase, so no earlier token can matter.
        recent = input_ids[:, max(0, input_ids.shape[1] - self._depth_tokens) :]
        states = arena.step(roots, recent, model_ids)
        boosted = scores.clone()  # `generate` returns the tensor it passed in as the raw logits.
        arena.boost_(boosted, states, model_ids)
        return boosted

    def _batch_for(self, scores: torch.Tensor) -> _Batch:
        rows, width = scores.shape
        if not self._shared and rows != len(self._trees) * self._num_beams:
            raise ValueError(
                f"got {rows} rows for {len(self._trees)} phrase lists and num_beams={self._num_beams}. "
                "Give a list or None for each input, and set num_beams to generate's num_beams (or, when "
                "sampling, its num_return_sequences). Whisper drops rows in long-form audio and in "
                "temperature fallback: there, pass a single tree, and batch only the inputs that share it"
            )
        key = (scores.device, width)
        batch = self._batches.get(key)
        if batch is None:
            batch = self._batches[key] = self._build(scores.device, rows, width)
        elif len(batch.roots) != rows:  # Only a shared tree gets here.
            model_ids = batch.model_ids[:1].repeat(rows)
            batch = self._batches[key] = _Batch(batch.arena, model_ids, batch.arena.get_init_states(rows))
        return batch

    def _build(self, device: torch.device, rows: int, width: int) -> _Batch:
        # The arena is as wide as the scores, not the tokenizer: a column left out would keep the bonus of
        # the match that it breaks, and so gain on every real token.
        arena = BiasingArena(width).to(device)
        distinct = {id(tree): tree for tree in self._trees if tree is not None}
        added = {
            key: arena.add_model(tree.with_vocab_size(width), self._alpha) for key, tree in distinct.items()
        }
        model_ids = torch.tensor([added.get(id(tree), -1) for tree in self._trees], device=device)
        return _Batch(
            arena, model_ids.repeat_interleave(rows // len(self._trees)), arena.get_init_states(rows)
        )


def _checked_trees(trees: Sequence[BoostingTree | None]) -> tuple[BoostingTree | None, ...]:
    advice = "build one with BoostingTree.from_phrases(phrases, tokenizer)"
    if not isinstance(trees, Sequence) or isinstance(trees, str):
        raise TypeError(
            f"trees must be a BoostingTree or a list of them, got {type(trees).__name__}; {advice}"
        )
    if not trees:
        raise ValueError("trees is empty; give a BoostingTree or None for each input of the batch")
    for index, tree in enumerate(trees):
        if tree is not None and not isinstance(tree, BoostingTree):
            raise TypeError(
                f"trees[{index}] must be a BoostingTree or None, got {type(tree).__name__}; {advice}"
            )
    return tuple(trees)
