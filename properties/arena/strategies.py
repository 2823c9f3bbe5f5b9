"""Phrase lists whose phrases grow out of each other, and histories that fill, empty and refill an arena."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import get_args

from hypothesis import strategies as st

from ..law import Scope
from .cases import (
    Add,
    BadCall,
    Compact,
    Form,
    History,
    Listing,
    PhraseList,
    Refuse,
    Reload,
    Remove,
    Reserve,
    Step,
    Tokens,
)

# Hypothesis shrinks towards the first entry of each of these, and repeats stand for weights.
_VOCAB_SIZES = st.sampled_from([5, 2, 3, 4, 6, 1, 8, 5, 3, 33, 150, 160, 1025, 2080])
_FRUGAL_VOCAB_SIZES = st.sampled_from([5, 150, 160, 3, 150, 8200, 1, 160, 1025, 150, 2080])
_ALPHA_VALUES = (1.0, -1.0, 0.3, 2.5, -0.7, 1.0, 1.7, 0.0, 1e-3, 3e38)
_ALPHAS = st.sampled_from(_ALPHA_VALUES)
_SCORES = st.sampled_from([1.0, 3.0, 0.5, 2.2, 5.0, 0.0, -1.0, 0.1, -0.25])
_SCALINGS = st.sampled_from([2.0, 1.0, 1.3, 0.25, 0.0])
_UNK_SCORES = st.sampled_from([0.0, -0.3, 9.0, -1.0, 0.7, 9.0])
_SOMETIMES = st.sampled_from([False, False, True])
_INDICES = st.sampled_from([0, 1, 0, 2, 3, 5])
_RELATIONS = ("new", "branch", "overlap", "longer", "prefix", "suffix", "infix", "same")
# Long phrases that part ways leave the most matches open with none finished.
_FORKS = ("branch", "overlap", "branch", "branch", "longer")
_SHAPES = ("related",) * 13 + ("wide", "deep", "empty")
# The interpreter gets few examples, so one tree in each is likely to reach all of a kernel's loops.
_FRUGAL_SHAPES = ("related", "deep", "wide") + ("wide and deep",) * 5
_LONGEST = 6
# Above this, reading every row after every step would take seconds a case.
_MAX_WATCHED_VOCAB = 5000
_BITS = st.sampled_from([64, 32, 16, 8])
_STRIDES = st.sampled_from([1, 2, 3, 2, 3, 2, 3])
_FORMS = st.builds(
    Form,
    st.tuples(_BITS, _BITS, _BITS),
    st.tuples(_STRIDES, _STRIDES, _STRIDES, st.sampled_from([1, 2, 1])),
)
_FEW_FORMS = st.sampled_from([Form(), Form(strides=(2, 3, 2, 1)), Form((8, 16, 64), (1, 1, 3, 1))])
_SLOT_STEPS = st.sampled_from(
    [
        *(Add(PhraseList(((0,),)), alpha) for alpha in _ALPHA_VALUES),
        *(Remove(index) for index in (0, 0, 1, 2)),
        Compact(),
        Reload(),
    ]
)
_SIZES = st.sampled_from([0, 3, 9, 17, 40])
_UPKEEP: dict[str, st.SearchStrategy[Step]] = {
    "remove": st.builds(Remove, _INDICES),
    "compact": st.just(Compact()),
    "reserve": st.builds(Reserve, st.integers(0, 6), _SIZES, _SIZES),
    "refuse": st.builds(Refuse, st.sampled_from(get_args(BadCall)), _INDICES),
    "reload": st.builds(Reload, st.sampled_from([0, 0, 1, 2, 5])),
}


def _alphabet(vocab_size: int) -> tuple[int, ...]:
    """Few tokens, so that phrases collide. A large vocabulary has them at its ends and a tile's edge."""
    if vocab_size <= 5:
        return tuple(range(vocab_size))
    edge = 1 << (vocab_size - 1).bit_length() - 1
    return tuple(dict.fromkeys([0, 1, vocab_size - 1, edge - 1, edge]))


@cache
def _words(alphabet: Tokens, longest: int = 3) -> st.SearchStrategy[Tokens]:
    """One draw a word: building it token by token would take most of a search's time."""
    by_length: list[list[Tokens]] = [[()]]
    for _ in range(longest):
        by_length.append([(*word, token) for word in by_length[-1] for token in alphabet])
    repeats = [len(alphabet) ** (longest - length) for length in range(longest + 1)]
    return st.sampled_from(
        [w for n in range(1, longest + 1) for w in by_length[n] for _ in range(repeats[n])]
    )


def _relative(base: Tokens, relation: str, cut: int, word: Tokens) -> Tokens:
    cut = 1 + cut % max(1, len(base) - 1)
    return {
        "new": word,
        "branch": base[:cut] + word[:2],
        "overlap": base[cut:] + word[:2],
        "longer": base + word[:2],
        "prefix": base[:cut],
        "suffix": base[cut:],
        "infix": word[:1] + base + word[1:2],
        "same": base,
    }[relation]


@st.composite
def _related_phrases(
    draw: st.DrawFn, alphabet: Tokens, most: int, forked: bool = False
) -> tuple[Tokens, ...]:
    phrases = [draw(_words(alphabet)) + (draw(_words(alphabet)) + draw(_words(alphabet)) if forked else ())]
    for relation, pick, word in draw(_relatives(alphabet, most - 1, forked)):
        phrases.append(_relative(phrases[pick % len(phrases)], relation, pick, word))
    return tuple(phrase[:_LONGEST] for phrase in phrases)


@cache
def _relatives(alphabet: Tokens, most: int, forked: bool) -> st.SearchStrategy[list[tuple[str, int, Tokens]]]:
    relations = st.sampled_from(_FORKS if forked else _RELATIONS)
    return st.lists(st.tuples(relations, _INDICES, _words(alphabet)), min_size=int(forked), max_size=most)


def _scored(draw: st.DrawFn, phrases: Sequence[Tokens], mixed_scores: bool) -> PhraseList:
    scores = tuple(draw(_SCORES) for _ in phrases) if mixed_scores else None
    listed = PhraseList(tuple(phrases), scores, "exact", draw(_SCORES), draw(_SCALINGS))
    if draw(st.booleans()):
        unk_score, final_eos_score, uniform = draw(_UNK_SCORES), draw(_SCORES), draw(_SOMETIMES)
        return replace(
            listed,
            scoring="nemo",
            unk_score=unk_score,
            final_eos_score=final_eos_score,
            uniform_weights=uniform,
        )
    return listed


@st.composite
def _adds(draw: st.DrawFn, vocab_size: int, shapes: tuple[str, ...] = _SHAPES) -> Add:
    alphabet = _alphabet(vocab_size)
    phrases, shape = draw(_related_phrases(alphabet, 4, draw(_SOMETIMES))), draw(st.sampled_from(shapes))
    if "wide" in shape:
        # More children than a kernel takes in one block, at the root and below it.
        tokens = range(vocab_size)[-140:]
        phrases += (
            *((*phrases[0][:1], token) for token in tokens),
            *((token,) for token in tokens[::-1][:135]),
        )
    if "deep" in shape:
        # A long failure chain, with a branch near its end that no deeper level hides.
        unit = phrases[0][:1]
        phrases += (unit * 9, unit * draw(st.integers(1, 2)) + (alphabet[alphabet.index(unit[0]) - 1],))
    if shape == "empty":
        phrases = ()
    return Add(_scored(draw, phrases, len(phrases) < 9 and draw(_SOMETIMES)), draw(_ALPHAS))


@cache
def _steps(vocab_size: int, kinds: tuple[str, ...], most: int) -> st.SearchStrategy[list[Step]]:
    by_kind = {"add": _adds(vocab_size), "small add": _small_adds(vocab_size), **_UPKEEP}
    return st.lists(st.sampled_from(kinds).flatmap(by_kind.__getitem__), max_size=most)


@cache
def _small_adds(vocab_size: int) -> st.SearchStrategy[Add]:
    """Cheap to draw and to build, for when a history needs many models and not intricate ones."""
    return st.builds(
        lambda word, alpha: Add(PhraseList((word,)), alpha), _words(_alphabet(vocab_size)), _ALPHAS
    )


@st.composite
def histories(
    draw: st.DrawFn,
    scope: Scope,
    *,
    refusals: int = 1,
    reloads: int = 1,
    crowded: bool = False,
    forms: bool = False,
) -> History:
    """Adds, then churn. `refusals` and `reloads` weigh those steps, against 4 for a removal.

    A `crowded` history first fills the arena and thins it out, so that several holes are open at once.
    """
    sizes = _FRUGAL_VOCAB_SIZES if scope.frugal else _VOCAB_SIZES
    vocab_size = draw(st.sampled_from(scope.vocab_sizes) if scope.vocab_sizes else sizes)
    churn = ("remove", "add") * 4 + ("compact", "reserve") + ("refuse",) * refusals + ("reload",) * reloads
    # Several short lists give steadier lengths than one long list, and shrink as well.
    if scope.frugal:
        parts = [(("small add",), 2), (churn, 2)]
    elif crowded:
        parts = [(("small add",), 2)] * 3 + [(("add",), 2), *[(("remove",), 1)] * 4, (churn, 3), (churn, 5)]
    else:
        parts = [(("add",), 2), (churn, 3), (churn, 4)]
    steps = [step for part in parts for step in draw(_steps(vocab_size, *part))]
    if scope.frugal:
        steps.append(draw(_adds(vocab_size, _FRUGAL_SHAPES)))
    eos_id = draw(st.sampled_from([None, *(_alphabet(vocab_size) * 3)[:3]]))
    form = draw(_FORMS) if forms else Form()
    return History(
        vocab_size, tuple(steps), eos_id, form, watch=not scope.frugal and vocab_size <= _MAX_WATCHED_VOCAB
    )


def crowded_histories(scope: Scope) -> st.SearchStrategy[History]:
    return histories(scope, crowded=True)


def _negate(history: History) -> History:
    steps = (
        replace(step, alpha=-abs(step.alpha)) if isinstance(step, Add) else step for step in history.steps
    )
    return replace(history, steps=tuple(steps))


def negative_histories(scope: Scope) -> st.SearchStrategy[History]:
    """Mostly with negative alphas: zero times one of those is -0.0."""
    negated = st.sampled_from([False, True, True, True, True])
    return st.builds(
        lambda history, negate: _negate(history) if negate else history, histories(scope), negated
    )


def formed_histories(scope: Scope) -> st.SearchStrategy[History]:
    return histories(scope, forms=True)


def _vocab_size(draw: st.DrawFn, scope: Scope) -> int:
    """For laws to which the size hardly matters, and for which wide rows would take most of the time."""
    return draw(st.sampled_from(scope.vocab_sizes or (5, 3, 2, 33, 1, 4)))


@st.composite
def brief_histories(draw: st.DrawFn, scope: Scope) -> History:
    """One list of related phrases, often behind small ones, queried at the end."""
    vocab_size = _vocab_size(draw, scope)
    steps = [Add(PhraseList(draw(_related_phrases(_alphabet(vocab_size), 3))))]
    steps[:0] = [Add(PhraseList(((0, 0),)))] * draw(st.sampled_from([0, 1] if scope.frugal else [0, 1, 3]))
    return History(vocab_size, tuple(steps), form=draw(_FEW_FORMS), watch=False)


@st.composite
def slot_histories(draw: st.DrawFn, scope: Scope) -> History:
    """Ids are issued, freed and issued again, to lists that differ only in their alpha."""
    steps = draw(st.lists(_SLOT_STEPS, min_size=1, max_size=5))
    return History(_vocab_size(draw, scope), tuple(steps))


def reloading_histories(scope: Scope) -> st.SearchStrategy[History]:
    base = histories(scope, refusals=0, reloads=2, crowded=True)
    return st.builds(
        lambda history, last: replace(history, steps=(*history.steps, last)), base, _UPKEEP["reload"]
    )


@st.composite
def refusing_histories(draw: st.DrawFn, scope: Scope) -> History:
    headroom_bytes = draw(st.sampled_from([None, 0, 100, 200, 500, 1200]))
    return replace(draw(histories(scope, refusals=6, reloads=0)), headroom_bytes=headroom_bytes)


@st.composite
def listings(draw: st.DrawFn, scope: Scope, *, reordered: bool = False, forked: bool = False) -> Listing:
    """Texts are pieces of the phrases, so they start matches, finish them and break them off.

    Two lists in three have long phrases that part ways if `forked`, and one in three otherwise.
    """
    vocab_size = max(2, draw(st.sampled_from(scope.vocab_sizes or (5, 4, 3, 6))))
    alphabet = _alphabet(vocab_size - 1)
    phrases = draw(_related_phrases(alphabet, 5, forked=draw(_SOMETIMES) != forked))
    if reordered:
        phrases += tuple(draw(st.lists(st.sampled_from(phrases), max_size=1)))
    listed = _scored(draw, phrases, mixed_scores=draw(st.sampled_from([True, True, True, False])))
    indices = range(len(phrases))
    if reordered:
        order = draw(st.permutations(indices)) + draw(st.lists(st.sampled_from(indices), max_size=2))
        return Listing(vocab_size, listed, order=tuple(order))
    pieces = [phrase[:end] for phrase in phrases for end in range(1, len(phrase) + 1)]
    text = draw(
        st.lists(st.sampled_from([*pieces, *((token,) for token in alphabet)]), min_size=1, max_size=3)
    )
    return Listing(vocab_size, listed, tuple(token for piece in text for token in piece))


def forked_listings(scope: Scope) -> st.SearchStrategy[Listing]:
    return listings(scope, forked=True)


def reordered_listings(scope: Scope) -> st.SearchStrategy[Listing]:
    return listings(scope, reordered=True)
