"""NeMo's `GPUBiasingMultiModel` and boosting trees."""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import combinations
from pathlib import Path

from ...properties import Built, Layout, PhraseList, Slot
from ...reference import Extent
from ..tensors import TensorArena
from ..upstream.nemo_loader import load_nemo
from .devices import kernel_features, prepare_device

_SLOT_COLUMNS = ("active", "alpha", "states_offset", "num_states", "arcs_offset", "num_arcs_extended")


class _Arena(TensorArena):
    def layout(self) -> Layout:
        columns = (getattr(self.arena, f"model2{name}").tolist() for name in _SLOT_COLUMNS)
        slots = [Slot(live, alpha, Extent(*extent)) for live, alpha, *extent in zip(*columns, strict=True)]
        return Layout(slots, len(self.arena.all_backoff_weights), len(self.arena.all_arcs_weights))


def _depends_on_order(listed: PhraseList) -> bool:
    """NeMo rescores a prefix each time that it sees it again, and does not rescore what lies below."""
    scores = listed.scores or (0.0,) * len(listed.phrases)
    strengths = [score or listed.context_score for score in scores]
    for (one, strength), (other, other_strength) in combinations(
        zip(listed.phrases, strengths, strict=True), 2
    ):
        if not one or one[:1] != other[:1]:
            continue
        raised = not listed.uniform_weights and strength * listed.depth_scaling + math.log(2) < strength
        if strength != other_strength or (raised and len(one) > 1 and one[:2] == other[:2]):
            return True
    return False


class NemoArena:
    scorings = ("nemo",)

    def __init__(self, package: Path, backend: str) -> None:
        self._device = prepare_device(backend)
        self._use_triton = backend != "torch"
        self.features = kernel_features(backend) | {"layout", "addresses", "state-dict"}
        self._nemo = load_nemo(package.parent, with_triton=self._use_triton)

        class Tiny(self._nemo.GPUBiasingMultiModel):
            """The default sizes take 68 MB and never fill."""

            INIT_NUM_MODELS, INIT_NUM_STATES, INIT_NUM_ARCS = 2, 8, 32

            def _advance_pytorch(self, **batch: object) -> object:
                # NeMo picks its kernel for CUDA tensors only, and the interpreter's are on the CPU.
                return (self._advance_triton if self.use_triton else super()._advance_pytorch)(**batch)

        self._type = Tiny

    def comparable(self, phrases: PhraseList) -> PhraseList:
        listed = phrases.under("nemo")
        if not any(listed.phrases):  # NeMo declines to build a tree of nothing.
            return replace(listed, phrases=((0,),), scores=None)
        return replace(listed, scores=None, context_score=0.5) if _depends_on_order(listed) else listed

    def build(self, phrases: PhraseList, vocab_size: int) -> Built:
        options = {name: value for name, value in phrases.options().items() if name != "scoring"}
        tree = self._nemo.tree(phrases.phrases, vocab_size, **options)
        return Built(tree, tree.num_states, tree.num_arcs_extended)

    def new_arena(self, vocab_size: int, on_move: Callable[[], None], headroom_bytes: int | None) -> _Arena:
        return _Arena(self._type(vocab_size, on_move, self._use_triton).to(self._device), self._device)
