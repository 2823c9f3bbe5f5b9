"""Loads NeMo's six biasing files, with stand-ins for the rest of NeMo and for what it depends on."""

import importlib
import importlib.util
import logging
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from .importing import claim_package, stand_in

_PARTS = "nemo.collections.asr.parts"


class _ModelPT(torch.nn.Module):
    def __init__(self, cfg: object, trainer: object = None) -> None:
        super().__init__()


def _unchanged(value: Any, **_: object) -> Any:
    return value


def _stand_in_for_dependencies() -> None:
    structured = SimpleNamespace(structured=_unchanged)
    dependencies: dict[str, dict[str, object]] = {
        "lightning.pytorch": {"Trainer": object},
        "omegaconf": {"MISSING": "???", "DictConfig": dict, "OmegaConf": structured},
        "sentencepiece": {},
        "tqdm.auto": {"tqdm": _unchanged},
    }
    for name, attributes in dependencies.items():
        package = name.partition(".")[0]
        if package not in sys.modules and importlib.util.find_spec(package) is None:
            stand_in(name, None, **attributes)


def _stand_in_for_nemo(package: Path, triton_available: bool) -> None:
    claim_package("nemo", package)
    quiet = logging.getLogger("nemo")
    quiet.setLevel(logging.ERROR)
    stand_in("nemo.utils", logging=quiet)
    stand_in("nemo.utils.exceptions", NeMoBaseException=Exception)
    stand_in("nemo.core", ModelPT=_ModelPT, PretrainedModelInfo=object)
    stand_in(
        "nemo.core.utils.optional_libs",
        KENLM_AVAILABLE=False,
        TRITON_AVAILABLE=triton_available,
        kenlm_required=_unchanged,
        triton_required=_unchanged,
    )
    stand_in("nemo.collections.common.parts", NEG_INF=-10000.0)
    stand_in("nemo.collections.common.tokenizers", TokenizerSpec=object, AggregateTokenizer=type(None))
    stand_in("nemo.collections.common.tokenizers.tokenizer_spec", TokenizerSpec=object)
    for name in ("context_biasing", "submodules"):
        stand_in(f"{_PARTS}.{name}", package / "collections/asr/parts" / name)


def _unquote_constexpr(kernels: Any) -> None:
    """Triton's interpreter does not see a constexpr whose annotation is a string."""
    import triton.language as tl

    for kernel in list(vars(kernels).values()):
        if type(kernel).__name__ == "InterpretedFunction":
            annotations = kernel.rewrite().__annotations__
            annotations.update(
                {name: tl.constexpr for name, kind in annotations.items() if "constexpr" in str(kind)}
            )


class Nemo:
    """NeMo's own classes, and a tree builder that takes `BoostingTree.from_token_ids`'s arguments."""

    def __init__(self, load: Callable[[str], Any]) -> None:
        self.GPUBiasingMultiModel = load("context_biasing.biasing_multi_model").GPUBiasingMultiModel
        self.GPUBoostingTreeModel = load("context_biasing.boosting_graph_batched").GPUBoostingTreeModel
        self.ContextGraph = load("context_biasing.context_graph_universal").ContextGraph
        self.NGramGPULanguageModel = load("submodules.ngram_lm").NGramGPULanguageModel

    def tree(
        self,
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
        graph = self.ContextGraph(context_score=context_score, depth_scaling=depth_scaling)
        graph.build(
            token_ids=[list(phrase) for phrase in phrases],
            scores=None if scores is None else [score or 0.0 for score in scores],
            uniform_weights=uniform_weights,
        )
        return self.GPUBoostingTreeModel.from_context_graph(
            graph,
            vocab_size=vocab_size,
            unk_score=unk_score,
            final_eos_score=final_eos_score,
            uniform_weights=uniform_weights,
        )


def load_nemo(root: Path, *, with_triton: bool = True) -> Nemo:
    """Make `nemo` mean the folder `root/nemo` in this process, whatever is installed."""
    with_triton = with_triton and importlib.util.find_spec("triton") is not None
    _stand_in_for_dependencies()
    _stand_in_for_nemo(root / "nemo", with_triton)
    nemo = Nemo(lambda name: importlib.import_module(f"{_PARTS}.{name}"))
    if with_triton:
        _unquote_constexpr(importlib.import_module(f"{_PARTS}.submodules.ngram_lm.ngram_lm_triton"))
    return nemo
