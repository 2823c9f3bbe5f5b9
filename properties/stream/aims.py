"""Where each law cuts its streams: where faults live."""

from collections.abc import Callable
from dataclasses import asdict
from itertools import pairwise

from ..kit import sizes
from ..masked.aims import MAX_REDRAW, Aim, Drawing, later_tokens
from ..masked.cases import Padding
from .cases import AnyStream, Chunks, EarlierStream, LaterTokens, Reordering, Rewinding
from .fitting import takes_any_chunks, takes_padding

# Each costs a call, so a long row decodes only its end. That is still past most windows and blocks.
_MAX_DECODED_TOKENS = 40
# Rows of these lengths decode their whole second half. Some caches act only once in so many steps.
_LONG_DECODINGS = (127, 255, 511)
_SHORT_TOKENS = 10
_AFRESH_SHARE = 0.125


def _decoding(drawing: Drawing) -> Chunks:
    most = min(min(drawing.lengths) - 1, _MAX_DECODED_TOKENS)
    return Chunks(tail=[1] * (most if drawing.random.random() < 0.25 else drawing.random.randint(1, most)))


def _perhaps_a_long_decoding(drawing: Drawing) -> Chunks:
    """A long one starts just before a power of two, and so fills one block or page and opens the next."""
    length = min(drawing.lengths)
    return Chunks(tail=[1] * (length // 2 + 3)) if length in _LONG_DECODINGS else _decoding(drawing)


def _chunks(drawing: Drawing) -> Chunks:
    """Cuts come after the first token, on and beside powers of two, and anywhere."""
    random, length = drawing.random, min(drawing.lengths)
    edges = sizes.edges(length - 1) or [1]
    places = (1, edges[-1], *random.choices(edges, k=2), *(random.randint(1, length - 1) for _ in range(2)))
    chosen = random.sample(places, random.choice([1, 1, 2, 3, 4]))
    if length > _SHORT_TOKENS:
        # Each long length is tried once. Its last edge, and the same at half that, are not left to chance.
        chosen = [edges[-1], edges[-4], *chosen[2:]]
        if length > edges[-1] + 1:
            # Single tokens cross a power of two. What those lose shows only in the tokens after them.
            chosen += edges[-3:]
    cuts = sorted(set(chosen))
    return Chunks(tail=[end - start for start, end in pairwise([*cuts, length])])


def _any_cuts(drawing: Drawing) -> Chunks:
    decodes = drawing.random.random() < 0.5 or not takes_any_chunks(drawing.declaration)
    return _decoding(drawing) if decodes else _chunks(drawing)


def _perhaps_whole(drawing: Drawing) -> Chunks:
    return Chunks() if drawing.random.random() < 0.25 else _any_cuts(drawing)


def _seed(drawing: Drawing) -> int:
    return drawing.random.randint(0, MAX_REDRAW)


def _later_tokens(drawing: Drawing) -> LaterTokens:
    return LaterTokens(**asdict(later_tokens(drawing)) | asdict(_perhaps_whole(drawing)))


def _left_padding(drawing: Drawing) -> Chunks:
    return Chunks(drawing.padding_for_a_masked_place(), _perhaps_whole(drawing).tail)


def _earlier_stream(drawing: Drawing) -> EarlierStream:
    """It is cut as the case's own stream is, and perhaps abandoned, or is another altogether."""
    random, length, own = drawing.random, min(drawing.lengths), _perhaps_whole(drawing)
    earlier = own.sizes(length, length)[: random.randint(1, len(own.tail) + 1)]
    if random.random() < 0.5:
        earlier = [random.randint(1, length + min(length, drawing.room))]
    return EarlierStream(
        tail=own.tail,
        redraw=_seed(drawing),
        earlier=earlier,
        earlier_rows=random.choice([0, 0, 1, len(drawing.lengths) + 1]),
        afresh=random.random() < _AFRESH_SHARE and not drawing.declaration.kernels,
    )


def _again(drawing: Drawing) -> int:
    return drawing.random.choice([0, 1, 2])


def _pads(drawing: Drawing) -> list[int]:
    if not takes_padding(drawing.declaration) or drawing.random.random() < 0.5:
        return []
    return [drawing.random.choice([0, 0, 1, 2, length // 2]) for length in drawing.lengths]


def _reordering(drawing: Drawing) -> Reordering:
    random, tail, rows = drawing.random, _any_cuts(drawing).tail, list(range(len(drawing.lengths)))
    sources = random.choices(rows, k=len(rows)) if random.random() < 0.5 else drawing.shuffled(rows)
    return Reordering(
        tail=tail,
        again=_again(drawing),
        pads=_pads(drawing),
        sources=rows[::-1] if sources == rows else sources,
        reorder_after=random.randrange(len(tail)),
    )


def _rewinding(drawing: Drawing) -> Rewinding:
    random, tail = drawing.random, _any_cuts(drawing).tail
    return Rewinding(
        tail=tail,
        again=_again(drawing),
        pads=_pads(drawing),
        redraw=_seed(drawing),
        draft=[random.choice([1, 1, 2, 3, 5]) for _ in range(random.choice([1, 1, 2, 3]))],
        rewind_after=random.randrange(len(tail)),
        joined=random.random() < 0.5,
    )


def _any_stream(drawing: Drawing) -> AnyStream:
    optional = {"reorder-follows": _reordering, "rewind-forgets": _rewinding}
    ways = [_perhaps_whole, *(way for law, way in optional.items() if law in drawing.declaration.laws)]
    return AnyStream(**asdict(drawing.random.choice(ways)(drawing)))


def _aim(change_type: type[Padding], draw: Callable[[Drawing], Padding], min_rows: int = 1) -> Aim:
    return Aim(change_type, draw, min_rows, equal_lengths=True)


DECODING = _aim(Chunks, _perhaps_a_long_decoding)
CHUNKS = _aim(Chunks, _chunks)
LATER_TOKENS = _aim(LaterTokens, _later_tokens)
COMPANY = _aim(Chunks, _perhaps_whole, min_rows=2)
EARLIER_STREAM = _aim(EarlierStream, _earlier_stream)
LEFT_PADDING = Aim(Chunks, _left_padding)
REORDERING = _aim(Reordering, _reordering, min_rows=2)
REWINDING = _aim(Rewinding, _rewinding)
ANY_STREAM = _aim(AnyStream, _any_stream)
