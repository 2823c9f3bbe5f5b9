"""A weighted automaton with failure links: the one form that trees and n-gram models take in an arena."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from . import records
from .records import EosRule


class Graph(NamedTuple):
    """An automaton as plain vectors. Arcs are grouped by their source state, and sorted by token."""

    arc_counts: np.ndarray  # [states]
    fail_states: np.ndarray  # [states]
    back_weights: np.ndarray  # [states] float32
    final_weights: np.ndarray  # [states] float32
    arc_tokens: np.ndarray  # [arcs]
    arc_targets: np.ndarray  # [arcs]
    arc_weights: np.ndarray  # [arcs] float32


@dataclass(frozen=True, eq=False)
class Automaton:
    """A model in record form on the CPU, ready to be copied into a store."""

    states: Tensor
    arcs: Tensor
    root_arc_count: int
    unk_score: float  # The weight of every token that the root has no arc for.
    eos_rule: EosRule
    bos_state: int


def pack(graph: Graph, unk_score: float, eos_rule: EosRule, bos_state: int = 0) -> Automaton:
    states = np.empty((len(graph.arc_counts), records.STATE_WORDS), np.int32)
    arc_ends = np.cumsum(graph.arc_counts)
    states[:, records.ARC_BEGIN] = arc_ends - graph.arc_counts
    states[:, records.ARC_END] = arc_ends
    states[:, records.BACK] = graph.back_weights.view(np.int32)
    states[0, records.BACK] = 0  # Backends may add the root's any number of times.
    states[:, records.FINAL] = graph.final_weights.view(np.int32)
    ancestors = graph.fail_states
    for hop in range(records.FAIL_HOPS):
        states[:, records.FAIL + hop] = ancestors
        ancestors = graph.fail_states[ancestors]

    groups, bits = np.divmod(graph.arc_tokens[: arc_ends[0]], 32)
    indexed = groups < len(states)
    root_bits = np.bincount(
        groups[indexed], np.int64(1) << bits[indexed].astype(np.int64), minlength=len(states)
    )
    states[:, records.ROOT_BITS] = root_bits.astype(np.uint32).view(np.int32)
    states[:, records.ROOT_RANK] = groups.searchsorted(np.arange(len(states)))

    arcs = np.empty((len(graph.arc_tokens), records.ARC_WORDS), np.int32)
    arcs[:, records.TOKEN] = graph.arc_tokens
    arcs[:, records.TARGET] = graph.arc_targets
    arcs[:, records.WEIGHT] = graph.arc_weights.view(np.int32)
    return Automaton(
        torch.from_numpy(states), torch.from_numpy(arcs), int(arc_ends[0]), unk_score, eos_rule, bos_state
    )


def unpack(states: np.ndarray, arcs: np.ndarray) -> Graph:
    """The vectors behind the records of one model, or of several laid end to end."""
    return Graph(
        arc_counts=states[:, records.ARC_END] - states[:, records.ARC_BEGIN],
        fail_states=states[:, records.FAIL],
        back_weights=states[:, records.BACK].view(np.float32),
        final_weights=states[:, records.FINAL].view(np.float32),
        arc_tokens=arcs[:, records.TOKEN],
        arc_targets=arcs[:, records.TARGET],
        arc_weights=arcs[:, records.WEIGHT].view(np.float32),
    )


def check_graph(
    name: str, graph: Graph, vocab_size: int, bos_state: int, unk_score: float, eos_rule: EosRule
) -> None:
    """Refuse a graph from outside on which a kernel could loop, leave its buffers, or score without bound."""
    num_states = len(graph.arc_counts)

    def require(condition: bool | np.bool_, fault: str) -> None:
        if not condition:
            raise ValueError(f"{name} is damaged: {fault}")

    require(0 <= bos_state < num_states, "the begin-of-sentence state is not one of its states")
    require(_within(graph.arc_counts, vocab_size + 1), "a state has an impossible number of arcs")
    require(graph.arc_counts.sum() == len(graph.arc_tokens), "arc counts do not add up to its arcs")
    require(
        _within(graph.fail_states, np.maximum(np.arange(num_states), 1)),
        "a failure link does not lead to an earlier state",
    )
    require(_within(graph.arc_tokens, vocab_size), "an arc's token is outside the vocabulary")
    require(_within(graph.arc_targets, num_states), "an arc leads outside the model")
    keys = np.repeat(np.arange(num_states), graph.arc_counts) * vocab_size + graph.arc_tokens
    require((keys[1:] > keys[:-1]).all(), "a state's arcs are not in strict order of token")
    for weights in (graph.back_weights, graph.final_weights, graph.arc_weights, np.array([unk_score])):
        require(not np.isnan(weights).any(), "a weight is NaN")
        # An n-gram LM's weights are log probabilities, so there -inf stands for what never occurs.
        infinite = np.isposinf(weights) if eos_rule == EosRule.FINAL_IN_PLACE else np.isinf(weights)
        require(not infinite.any(), "a weight is infinite")


def _within(values: np.ndarray, stop: int | np.ndarray) -> np.bool_:
    return ((values >= 0) & (values < stop)).all()
