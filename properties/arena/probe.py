"""Queries every live model at its nodes. State numbers are free, so nodes are reached by their tokens."""

from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from ...reference import Tree, next_node, score_row
from ..expect import expect_equal, expect_same_row
from .cases import PhraseList
from .protocol import Batch, Table
from .run import HistoryRun, Model

Node = tuple[int, ...]

# The oracle takes time quadratic in a list's size, so a large tree is probed at its hardest nodes.
MAX_NODES = 12


class Probe(NamedTuple):
    model: Model
    node: Node

    @property
    def state(self) -> int:
        return self.model.states[self.node]

    def __str__(self) -> str:
        return f"{self.model} after {list(self.node)}"


@lru_cache(maxsize=64)
def oracle(phrases: PhraseList, vocab_size: int) -> Tree:
    tree = Tree(phrases.phrases, vocab_size, **phrases.options())
    for weight in ("arc", "back", "fail", "open", "won", "node_score"):
        setattr(tree, weight, lru_cache(maxsize=None)(getattr(tree, weight)))
    return tree


def batch_of(probes: Sequence[Probe], eos_id: int | None = None) -> Batch:
    return Batch([probe.state for probe in probes], [probe.model.id for probe in probes], eos_id)


def rows_of(table: Table, batch: Batch, vocab_size: int) -> Iterator[tuple[Sequence[float], Sequence[int]]]:
    for name, rows in zip(table._fields, table, strict=True):
        shape = [len(row) for row in rows]
        expect_equal(f"row lengths of {name}", expected=[vocab_size] * len(batch.states), actual=shape)
    return zip(*table, strict=True)


def _number_nodes(run: HistoryRun, models: Sequence[Model]) -> None:
    """Walk down from the root, a level a call."""
    children: dict[tuple[int, Node], list[int]] = {}
    for model in models:
        model.states[()] = run.arena.root_state()
        for node in sorted(oracle(model.phrases, run.history.vocab_size).nodes)[1:]:
            children.setdefault((model.id, node[:-1]), []).append(node[-1])
    level = [Probe(model, ()) for model in models]
    while level := [probe for probe in level if (probe.model.id, probe.node) in children]:
        batch = batch_of(level)
        parents, level = level, []
        rows = rows_of(run.advance_cheaply(batch), batch, run.history.vocab_size)
        for (model, node), (_, next_states) in zip(parents, rows, strict=True):
            for token in children[model.id, node]:
                model.states[*node, token] = next_states[token]
                level.append(Probe(model, (*node, token)))


def _hardest(tree: Tree, nodes: Sequence[Node], count: int) -> list[Node]:
    """By turns, the nodes with the longest failure chains and those with the most children."""
    children = Counter(node[:-1] for node in nodes if node)

    def chain_length(node: Node) -> int:
        return 1 + chain_length(tree.fail(node)) if node else 0

    rankings = (sorted(nodes, key=key, reverse=True) for key in (chain_length, children.__getitem__))
    return list(dict.fromkeys(node for pair in zip(*rankings, strict=True) for node in pair))[:count]


def probes_of(run: HistoryRun, models: Sequence[Model] | None = None) -> list[Probe]:
    """Probes of these models, or of all that are live, interleaved so that neighbouring rows differ."""
    models = run.live if models is None else models
    _number_nodes(run, [model for model in models if not model.states])
    probes = []
    for model in models:
        most = MAX_NODES if run.history.watch else 4 if model is models[-1] else 1
        nodes = list(model.states)
        if len(nodes) > most:
            nodes = _hardest(oracle(model.phrases, run.history.vocab_size), nodes, most)
        probes += [Probe(model, node) for node in nodes]
    return sorted(probes, key=lambda probe: probe.node)


def expect_oracle_rows(run: HistoryRun, probes: Sequence[Probe], table: Table) -> None:
    vocab_size, eos_id = run.history.vocab_size, run.eos_id
    for probe, (scores, next_states) in zip(
        probes, rows_of(table, batch_of(probes), vocab_size), strict=True
    ):
        model, node = probe
        tree = oracle(model.phrases, vocab_size)
        want_scores = score_row(tree, node, model.alpha, eos_id)
        expect_same_row(f"score of {probe}", expected=want_scores, actual=scores)
        want_states = array("q", [model.states[()]]) * vocab_size
        for token in {u[-1] for u in tree.nodes if u} | ({eos_id} if eos_id is not None else set()):
            want_states[token] = model.states[next_node(tree, node, token, eos_id)]
        expect_same_row(f"next state of {probe}", expected=want_states, actual=next_states, code="q")


def expect_same_tables(names: Sequence[object], *, expected: Table, actual: Table) -> None:
    expect_equal("number of rows", expected=[len(names)] * 2, actual=[len(rows) for rows in actual])
    for row, name in enumerate(names):
        expect_same_row(f"score of {name}", expected=expected.scores[row], actual=actual.scores[row])
        want, got = expected.next_states[row], actual.next_states[row]
        expect_same_row(f"next state of {name}", expected=want, actual=got, code="q")
