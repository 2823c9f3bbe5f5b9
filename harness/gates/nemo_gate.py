"""The gate of NVIDIA's NeMo: `GPUBiasingMultiModel` and its boosting trees."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import torch
from hypothesis import strategies as st

from bystander.harness import Gate, stand_ins
from bystander.harness.tensors import TensorArena, kernel_features
from bystander.properties import Built, Layout, Member, PhraseList, Slot
from bystander.reference import Extent

RECOGNISED_BY = "nemo/collections/asr/parts/context_biasing/biasing_multi_model.py"


class _ModelPT(torch.nn.Module):
    """The trees need nothing of NeMo's model class, which would bring in a trainer."""

    def __init__(self, cfg: object, trainer: object = None) -> None:
        super().__init__()


def _unchanged(value: Any, **_: object) -> Any:
    return value


_QUIET = logging.getLogger("nemo")
_QUIET.setLevel(logging.ERROR)
_GIVEN = {
    "nemo.core.ModelPT": _ModelPT,
    "nemo.core.PretrainedModelInfo": object,
    "nemo.utils.logging": _QUIET,
    "omegaconf.MISSING": "???",
    "omegaconf.OmegaConf.structured": _unchanged,
    "tqdm.auto.tqdm": _unchanged,
}

_PACKAGES = ("lightning", "omegaconf", "sentencepiece", "tqdm", "transformers")
with stand_ins(*_PACKAGES, given=_GIVEN, lazy="nemo"):
    from nemo.collections.asr.parts.context_biasing.biasing_multi_model import GPUBiasingMultiModel
    from nemo.collections.asr.parts.context_biasing.boosting_graph_batched import GPUBoostingTreeModel
    from nemo.collections.asr.parts.context_biasing.context_graph_universal import ContextGraph

gate = Gate(
    "NeMo",
    [
        "Covers: GPUBiasingMultiModel and its boosting trees. The arena starts with 2 slots, 8 states and 32 "
        "arcs, so that it fills and grows.",
        "Leaves out: the decoders that call it, n-gram models, and the rest of NeMo.",
    ],
)


def tree(
    phrases: Sequence[Sequence[int]],
    vocab_size: int,
    *,
    scores: Sequence[float | None] | None = None,
    context_score: float = 1.0,
    depth_scaling: float = 2.0,
    unk_score: float = 0.0,
    final_eos_score: float = 1.0,
    uniform_weights: bool = False,
) -> Any:
    """NeMo's tree, from the arguments of `BoostingTree.from_token_ids`."""
    graph = ContextGraph(context_score=context_score, depth_scaling=depth_scaling)
    graph.build(
        token_ids=[list(phrase) for phrase in phrases],
        scores=None if scores is None else [score or 0.0 for score in scores],
        uniform_weights=uniform_weights,
    )
    return GPUBoostingTreeModel.from_context_graph(
        graph,
        vocab_size=vocab_size,
        unk_score=unk_score,
        final_eos_score=final_eos_score,
        uniform_weights=uniform_weights,
    )


class Tiny(GPUBiasingMultiModel):
    """The default sizes take 68 MB and never fill."""

    INIT_NUM_MODELS, INIT_NUM_STATES, INIT_NUM_ARCS = 2, 8, 32

    def _advance_pytorch(self, **batch: object) -> object:
        # NeMo picks its kernel for CUDA tensors only, and the interpreter's are on the CPU.
        return (self._advance_triton if self.use_triton else super()._advance_pytorch)(**batch)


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


@gate.arena(kernels=True, name="arena")
class NemoArena:
    scorings = ("nemo",)

    def __init__(self, backend: str, device: str) -> None:
        self._device = device
        self._use_triton = backend != "torch"
        self.features = kernel_features(backend) | {"layout", "addresses", "state-dict"}

    def comparable(self, phrases: PhraseList) -> PhraseList:
        listed = phrases.under("nemo")
        if not any(listed.phrases):  # NeMo declines to build a tree of nothing.
            return replace(listed, phrases=((0,),), scores=None)
        return replace(listed, scores=None, context_score=0.5) if _depends_on_order(listed) else listed

    def build(self, phrases: PhraseList, vocab_size: int) -> Built:
        options = {name: value for name, value in phrases.options().items() if name != "scoring"}
        built = tree(phrases.phrases, vocab_size, **options)
        return Built(built, built.num_states, built.num_arcs_extended)

    def new_arena(self, vocab_size: int, on_move: Callable[[], None], headroom_bytes: int | None) -> _Arena:
        return _Arena(Tiny(vocab_size, on_move, self._use_triton).to(self._device), self._device)


@gate.pool({"phrase": st.lists(st.integers(0, 4), min_size=1, max_size=3)}, name="pool")
class Streams:
    def __init__(self) -> None:
        self.arena, self.ids = Tiny(vocab_size=5, use_triton=False), {}

    def join(self, member: Member) -> None:
        self.ids[member] = self.arena.add_model(tree([member.options["phrase"]], vocab_size=5))

    def leave(self, member: Member) -> None:
        self.arena.remove_model(self.ids.pop(member))

    def step(self, members: list[Member]) -> torch.Tensor:
        ids = torch.tensor([self.ids[member] for member in members])
        return self.arena.advance(self.arena.get_init_states(len(members)), ids)[0]

    def vacant(self) -> torch.Tensor:
        return self.arena.model2states_offset[~self.arena.model2active]
