"""A phrase list, checked and compiled into an automaton."""

import reprlib
from array import array
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, islice
from typing import Any, Literal, Self

import numpy as np

from ..phrases import Phrase
from ..phrases.tokenization import tokenize_phrases
from ..phrases.worth import Worth
from .arguments import MAX_PHRASE_TOKENS, MAX_TREE_TOKENS, MAX_VOCAB_SIZE, finite_real, integer
from .automaton import Automaton, Graph, pack
from .records import TOKEN, WEIGHT, EosRule
from .scoring import Weights, exact_weights, nemo_weights, spread_strengths
from .trie import Trie, build_trie


class BoostingTree:
    """An immutable phrase list, ready for any number of arenas. Build one with a `from_` method."""

    def __init__(self, automaton: Automaton, vocab_size: int, depth: int) -> None:
        if not isinstance(automaton, Automaton):
            raise TypeError("build a tree with BoostingTree.from_token_ids or BoostingTree.from_phrases")
        self._automaton = automaton
        self._vocab_size = vocab_size
        self._depth = depth

    @classmethod
    def from_token_ids(
        cls,
        phrases: Iterable[Sequence[int]],
        vocab_size: int,
        *,
        scores: Iterable[float | None] | None = None,
        scoring: Literal["exact", "nemo"] = "exact",
        context_score: float = 1.0,
        depth_scaling: float = 2.0,
        unk_score: float = 0.0,
        final_eos_score: float = 1.0,
        uniform_weights: bool = False,
    ) -> Self:
        """Compile phrases of token ids. Empty phrases are skipped; of duplicates the strongest counts.

        Args:
            phrases: token ids in [0, vocab_size), one sequence for each phrase.
            scores: a strength for each phrase, or None for `context_score`. A negative one suppresses.
            scoring: "exact" pays for just the phrases that a text holds; "nemo" gives NeMo's numbers.
            depth_scaling: how much more each token after a phrase's first is worth.
            unk_score: the score of a token that starts no phrase. Needs `scoring="nemo"`.
            final_eos_score: the bonus for ending right after a phrase. Needs `scoring="nemo"`.
            uniform_weights: give every token of a phrase the same weight. Needs `scoring="nemo"`.
        """
        vocab_size = integer("vocab_size", vocab_size, 1, MAX_VOCAB_SIZE)
        context_score = finite_real("context_score", context_score)
        depth_scaling = finite_real("depth_scaling", depth_scaling)
        unk_score = finite_real("unk_score", unk_score)
        final_eos_score = finite_real("final_eos_score", final_eos_score)
        if scoring not in ("exact", "nemo"):
            raise ValueError(f'scoring must be "exact" or "nemo", got {scoring!r}')
        if scoring == "exact" and (unk_score != 0.0 or final_eos_score != 1.0 or uniform_weights):
            raise ValueError('unk_score, final_eos_score and uniform_weights need scoring="nemo"')

        phrases = _listed("phrases", phrases)
        tokens, lengths = _flatten(phrases, vocab_size)
        strengths = _strengths(phrases, scores, context_score)
        if scoring == "nemo":
            strengths[strengths == 0.0] = context_score
        strengths, lengths = strengths[lengths > 0], lengths[lengths > 0]

        trie = build_trie(tokens, lengths, vocab_size)
        spread = spread_strengths(trie, lengths, strengths)
        if scoring == "exact":
            weights = exact_weights(trie, spread, depth_scaling)
            eos_rule = EosRule.FINAL_TO_ROOT
        else:
            weights = nemo_weights(trie, spread, depth_scaling, final_eos_score, bool(uniform_weights))
            eos_rule = EosRule.BEST_PLUS_FINAL
        return cls(pack(_graph(trie, weights), unk_score, eos_rule), vocab_size, len(trie.levels))

    @classmethod
    def from_phrases(
        cls,
        phrases: Iterable[str | Phrase] | Mapping[str, float | None],
        tokenizer: Any,
        *,
        vocab_size: int | None = None,
        variants: bool = True,
        language: str | None = None,
        skip_unknown: bool = False,
        scoring: Literal["exact", "nemo"] = "exact",
        context_score: float = 1.0,
        depth_scaling: float = 2.0,
        unk_score: float = 0.0,
        final_eos_score: float = 1.0,
        uniform_weights: bool = False,
    ) -> Self:
        """Compile text with a transformers, SentencePiece or NeMo tokenizer.

        Args:
            phrases: strings, the items of `read_phrases`, or a mapping from text to score.
            vocab_size: defaults to the tokenizer's.
            variants: also boost each phrase's leading-space and letter-case forms. No other case earns
                more than the one written.
            language: picks one part of a NeMo aggregate tokenizer.
            skip_unknown: leave out, with a warning, a phrase that the tokenizer cannot spell. By default
                it is a `ValueError` that names the phrase.

        The other arguments are those of `from_token_ids`.
        """
        spelled = tokenize_phrases(
            phrases,
            tokenizer,
            default_score=finite_real("context_score", context_score),
            vocab_size=vocab_size,
            variants=variants,
            language=language,
            skip_unknown=skip_unknown,
            worth=Worth(scoring, finite_real("depth_scaling", depth_scaling), bool(uniform_weights)),
        )
        return cls.from_token_ids(
            spelled.token_ids,
            spelled.vocab_size,
            scores=spelled.scores,
            scoring=scoring,
            context_score=context_score,
            depth_scaling=depth_scaling,
            unk_score=unk_score,
            final_eos_score=final_eos_score,
            uniform_weights=uniform_weights,
        )

    def with_vocab_size(self, vocab_size: int) -> Self:
        """The same phrases over another vocabulary, which must hold all their tokens. Copies nothing."""
        largest_token = int(self._automaton.arcs.numpy()[:, TOKEN].max(initial=0))
        vocab_size = integer("vocab_size", vocab_size, 1, MAX_VOCAB_SIZE)
        if vocab_size <= largest_token:
            raise ValueError(f"vocab_size is {vocab_size}, but a phrase holds token {largest_token}")
        return type(self)(self._automaton, vocab_size, self._depth)

    @property
    def vocab_size(self) -> int:
        return self._vocab_size

    @property
    def depth(self) -> int:
        """The length of the longest phrase. The last `depth` tokens of a text decide its state."""
        return self._depth

    @property
    def _strength(self) -> float:
        """The highest score of a phrase, which its first token earns. 0 if no phrase is boosted."""
        first_arcs = self._automaton.arcs.numpy()[: self._automaton.root_arc_count]
        return float(first_arcs[:, WEIGHT].view(np.float32).max(initial=0))

    @property
    def num_states(self) -> int:
        """The number of distinct phrase prefixes, the empty one included."""
        return len(self._automaton.states)

    @property
    def num_arcs(self) -> int:
        """What the tree takes in an arena's arc store."""
        return len(self._automaton.arcs)

    def __repr__(self) -> str:
        return f"BoostingTree(vocab_size={self.vocab_size}, num_states={self.num_states})"


def _listed(name: str, items: Any) -> list[Any]:
    if isinstance(items, str | bytes) or not isinstance(items, Iterable):
        raise TypeError(f"{name} must be a list, got {type(items).__name__}")
    listed = list(islice(items, MAX_TREE_TOKENS + 1))
    if len(listed) > MAX_TREE_TOKENS:
        raise ValueError(f"{name} has more than {MAX_TREE_TOKENS:,} entries, the limit for one tree")
    return listed


def _name(phrases: list[Any], index: int) -> str:
    return f"phrase {index} ({reprlib.repr(phrases[index])})"


def _flatten(phrases: list[Any], vocab_size: int) -> tuple[np.ndarray, np.ndarray]:
    """The phrases' tokens end to end, and their lengths."""
    try:
        lengths = np.fromiter(map(len, phrases), np.int64, len(phrases))
        _check_lengths(phrases, lengths)
        # Unlike NumPy, `array` refuses floats and digit strings instead of converting them.
        tokens = np.array(array("q", list(chain.from_iterable(phrases))), np.int64)
        if not ((tokens < 0) | (tokens >= vocab_size)).any():
            return tokens, lengths
    except (TypeError, OverflowError):
        pass
    raise _first_fault(phrases, vocab_size)


def _check_lengths(phrases: list[Any], lengths: np.ndarray) -> None:
    if lengths.max(initial=0) > MAX_PHRASE_TOKENS:
        name = _name(phrases, int(lengths.argmax()))
        raise ValueError(f"{name} has {lengths.max():,} tokens; the limit is {MAX_PHRASE_TOKENS:,}")
    if lengths.sum() > MAX_TREE_TOKENS:
        raise ValueError(
            f"phrases hold {lengths.sum():,} tokens; the limit for a tree is {MAX_TREE_TOKENS:,}"
        )


def _first_fault(phrases: list[Any], vocab_size: int) -> Exception:
    for index, phrase in enumerate(phrases):
        try:
            len(phrase)
            outside = [token for token in array("q", list(phrase)) if not 0 <= token < vocab_size]
        except TypeError:
            return TypeError(f"{_name(phrases, index)} must be a sequence of integer token ids")
        except OverflowError:
            outside = [max(phrase, key=abs)]
        if outside:
            return ValueError(f"{_name(phrases, index)} has token {outside[0]}, outside [0, {vocab_size})")
    return TypeError("phrases must be sequences of integer token ids")


def _strengths(phrases: list[Any], scores: Any, context_score: float) -> np.ndarray:
    strengths = np.full(len(phrases), context_score)
    if scores is None:
        return strengths
    scores = _listed("scores", scores)
    if len(scores) != len(phrases):
        raise ValueError(f"scores has {len(scores)} entries for {len(phrases)} phrases")
    for index, score in enumerate(scores):
        if score is not None:
            try:
                strengths[index] = finite_real("its score", score)
            except (TypeError, ValueError) as error:
                raise type(error)(f"{_name(phrases, index)}: {error}") from None
    return strengths


def _graph(trie: Trie, weights: Weights) -> Graph:
    with np.errstate(over="ignore", under="ignore"):
        # Adding +0 turns -0 into +0, as in every score, which starts from +0.
        rounded = np.array(weights, np.float32) + np.float32(0.0)
    if not np.isfinite(rounded).all():
        raise ValueError("scores, context_score or depth_scaling are too large: a weight overflows float32")
    arc, back, final = rounded
    num_states = len(trie.parents)
    return Graph(
        arc_counts=np.bincount(trie.parents[1:], minlength=num_states),
        fail_states=trie.fails,
        back_weights=back,
        final_weights=final,
        arc_tokens=trie.tokens[1:],
        arc_targets=np.arange(1, num_states),
        arc_weights=arc[1:],
    )
