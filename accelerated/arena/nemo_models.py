"""Reads a boosting tree or an n-gram LM built by NeMo, without importing NeMo."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from .automaton import Automaton, Graph, check_graph, pack
from .records import EosRule

_EOS_RULES = {
    "GPUBoostingTreeModel": EosRule.BEST_PLUS_FINAL,
    "NGramGPULanguageModel": EosRule.FINAL_IN_PLACE,
}


def nemo_eos_rule(model: object) -> EosRule | None:
    """The rule of the NeMo class that `model` belongs to, or None if it is no NeMo model."""
    names = (cls.__name__ for cls in type(model).__mro__)
    return next((_EOS_RULES[name] for name in names if name in _EOS_RULES), None)


def read_nemo_model(model: Any, eos_rule: EosRule) -> Automaton:
    """The same states and weights, less the root's filler arcs, of which NeMo keeps one for each token."""
    begins, ends = _integers(model.start_end_arcs[: model.num_states]).T
    counts = ends - begins
    if not ((begins >= 0) & (counts >= 0) & (ends <= len(model.ilabels))).all():
        raise ValueError("model is damaged: a state's arcs lie outside its arc table")
    if counts[0] != model.vocab_size:
        raise ValueError("model is damaged: its start state lacks an arc for some token")
    arcs = np.arange(counts.sum()) + np.repeat(begins - (np.cumsum(counts) - counts), counts)
    targets, weights = _integers(model.to_states)[arcs], _floats(model.arcs_weights)[arcs]

    loops = np.flatnonzero(targets[: counts[0]] == 0)
    unk_score = float(weights[loops[0]]) if len(loops) else 0.0
    filler = loops[weights[loops] == unk_score]
    kept = np.ones(len(arcs), bool)
    kept[filler] = False
    counts[0] -= len(filler)

    with torch.no_grad():
        final_weights = model.get_final(torch.arange(model.num_states, device=model.final_weights.device))
    graph = Graph(
        arc_counts=counts,
        fail_states=_integers(model.backoff_to_states[: model.num_states]),
        back_weights=_floats(model.backoff_weights[: model.num_states]),
        final_weights=_floats(final_weights),
        arc_tokens=_integers(model.ilabels)[arcs[kept]],
        arc_targets=targets[kept],
        arc_weights=weights[kept],
    )
    check_graph("model", graph, model.vocab_size, model.bos_state, unk_score, eos_rule)
    return pack(graph, unk_score, eos_rule, model.bos_state)


def _integers(tensor: Tensor) -> np.ndarray:
    return tensor.to("cpu", torch.int64).numpy()


def _floats(tensor: Tensor) -> np.ndarray:
    return tensor.detach().to("cpu", torch.float32).numpy()
