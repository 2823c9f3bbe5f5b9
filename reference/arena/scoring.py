"""What a token scores at a node, with every float32 rounding spelled out."""

from array import array
from collections.abc import Sequence

from .tree import ROOT, Node, Tree

_IN_NO_PHRASE = -1


def float32(value: float) -> float:
    """Round to float32. For one sum or product of float32 values this equals float32 arithmetic."""
    return array("f", [value])[0]


def _score(tree: Tree, u: Node, token: int) -> float:
    total = 0.0
    while u != ROOT and (*u, token) not in tree.nodes:
        total = float32(total + float32(tree.back(u)))
        u = tree.fail(u)
    last = tree.arc((*u, token)) if (*u, token) in tree.nodes else tree.unk_score
    return float32(total + float32(last))


def score_row(tree: Tree, u: Node, alpha: float = 1.0, eos_id: int | None = None) -> "array[float]":
    """The [V] float32 scores of every token at node `u`."""
    # Tokens in no phrase all score alike, so a large vocabulary is filled and not walked.
    scores = {token: _score(tree, u, token) for token in {node[-1] for node in tree.nodes if node}}
    other = _score(tree, u, _IN_NO_PHRASE)
    if eos_id is not None and tree.scoring == "exact":
        scores[eos_id] = float32(0.0 - tree.open(u))
    elif eos_id is not None:
        present = [*scores.values(), other] if len(scores) < tree.vocab_size else scores.values()
        scores[eos_id] = float32(max(0.0, *present) + float32(tree.final(u)))
    row = array("f", [other * float32(alpha)]) * tree.vocab_size
    for token, score in scores.items():
        row[token] = score * float32(alpha)
    return row


def next_node(tree: Tree, u: Node, token: int, eos_id: int | None = None) -> Node:
    if token == eos_id:
        return ROOT if tree.scoring == "exact" else u
    return tree.longest((*u, token))


def text_total(tree: Tree, text: Sequence[int]) -> float:
    """Exact scoring in one sentence: each start position earns the longest phrase that starts there."""
    return sum(tree.bank(tuple(text[start:])) for start in range(len(text)))
