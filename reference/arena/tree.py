"""The weights of a phrase tree, in float64. A node is its tokens, and links are found by suffix search."""

import math
from collections.abc import Sequence

Node = tuple[int, ...]
ROOT: Node = ()


class Tree:
    """The arguments are those of `BoostingTree.from_token_ids`, and are taken to be valid."""

    def __init__(
        self,
        phrases: Sequence[Sequence[int]],
        vocab_size: int,
        *,
        scores: Sequence[float | None] | None = None,
        scoring: str = "exact",
        context_score: float = 1.0,
        depth_scaling: float = 2.0,
        unk_score: float = 0.0,
        final_eos_score: float = 1.0,
        uniform_weights: bool = False,
    ) -> None:
        self.vocab_size = vocab_size
        self.scoring = scoring
        self.depth_scaling = depth_scaling
        self.unk_score = unk_score
        self.final_eos_score = final_eos_score
        self.uniform_weights = uniform_weights
        self.strengths: dict[Node, float] = {}
        for tokens, score in zip(phrases, scores or [None] * len(phrases), strict=True):
            if score is None or (scoring == "nemo" and score == 0):
                score = context_score
            if phrase := tuple(tokens):
                self.strengths[phrase] = max(score, self.strengths.get(phrase, -math.inf))
        self.nodes = {ROOT} | {p[:end] for p in self.strengths for end in range(1, len(p) + 1)}

    def longest(self, text: Sequence[int]) -> Node:
        """The state after `text`: its longest suffix that is a node."""
        return next(u for start in range(len(text) + 1) if (u := tuple(text[start:])) in self.nodes)

    def fail(self, u: Node) -> Node:
        return self.longest(u[1:])

    def arc(self, u: Node) -> float:
        """What entering `u` from its parent scores."""
        if self.scoring == "exact":
            return self.won(u) + self.open(u) - self.open(u[:-1])
        if self.uniform_weights and u in self.strengths and len(u) >= 2:
            return self.token_score(u) + self.node_score(u)
        return self.token_score(u)

    def back(self, u: Node) -> float:
        """What leaving `u` for `fail(u)` scores."""
        if self.scoring == "exact":
            return self.open(self.fail(u)) - self.open(u)
        if u in self.strengths and (not self.uniform_weights or len(u) == 1):
            return 0.0
        return self.node_score(self.fail(u)) - self.node_score(u)

    def _through(self, u: Node) -> list[Node]:
        return [p for p in self.strengths if p[: len(u)] == u]

    # scoring="exact"

    def growth(self, depth: int) -> float:
        total = 1.0
        for d in range(2, depth + 1):
            total += self.depth_scaling + math.log(d)
        return total

    def worth(self, phrase: Node) -> float:
        return self.strengths[phrase] * self.growth(len(phrase))

    def bank(self, text: Node) -> float:
        """The worth of the longest phrase that `text` starts with."""
        starts = [p for p in self.strengths if text[: len(p)] == p]
        return self.worth(max(starts, key=len)) if starts else 0.0

    def open(self, u: Node) -> float:
        """The bonus advanced at `u` for a phrase that is not finished yet."""
        hopes = [s for p in self._through(u) if p != u and (s := self.strengths[p]) > 0]
        return max([0.0] + [s * self.growth(len(u)) - self.bank(u) for s in hopes]) if u else 0.0

    def won(self, u: Node) -> float:
        """What the phrases that end at the last token of `u` add to the text's total."""
        if u == ROOT:
            return 0.0
        own = self.worth(u) - self.bank(u[:-1]) if u in self.strengths else 0.0
        return own + self.won(self.fail(u))

    # scoring="nemo"

    def token_score(self, u: Node) -> float:
        strengths = [self.strengths[p] for p in self._through(u)]
        if len(u) == 1 or self.uniform_weights:
            return max(strengths)
        return max(s * self.depth_scaling + math.log(len(u)) for s in strengths)

    def node_score(self, u: Node) -> float:
        return self.node_score(u[:-1]) + self.token_score(u) if u else 0.0

    def final(self, u: Node) -> float:
        return self.final_eos_score if u in self.strengths else 0.0
