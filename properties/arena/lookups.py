"""Laws about the calls that read an arena without scoring: `step` over a text, and `get_alphas`."""

from collections.abc import Iterator, Sequence

from ...reference.arena.scoring import float32
from ..expect import expect, expect_equal, show_float32
from ..trace import trace
from .cases import History, Tokens
from .probe import Probe, batch_of, oracle, probes_of
from .protocol import ArenaSubject
from .run import HistoryRun
from .store import history_law
from .strategies import brief_histories, slot_histories

# Each token is slow in the interpreter. Texts start from deep nodes, so few are enough.
_TEXT_TOKENS = 4


def _texts(run: HistoryRun, probe: Probe) -> Iterator[Tokens]:
    """The list's phrases run together from each of the first tokens, with a blank in a moving place."""
    vocab_size = run.history.vocab_size
    spoken = [token for phrase in probe.model.phrases.phrases[:3] for token in phrase] or [0]
    for start in range(3):
        text = (spoken * (_TEXT_TOKENS + start))[start : start + _TEXT_TOKENS - 1]
        # The last of these turns into a token if it is cut to 32 bits.
        for turn, blank in enumerate((vocab_size, -1, 2**32 + text[-1])):
            place = (turn + start) % _TEXT_TOKENS
            yield (*text[:place], blank, *text[place:])
    yield (-1,) * _TEXT_TOKENS


def _state_after(run: HistoryRun, probe: Probe, text: Sequence[int]) -> int:
    vocab_size = run.history.vocab_size
    read = [token for token in text if 0 <= token < vocab_size]
    return probe.model.states[oracle(probe.model.phrases, vocab_size).longest([*probe.node, *read])]


@history_law(
    "arena.step-reads-text",
    "`step` follows [B, T] tokens from left to right, and skips those outside the vocabulary.",
    strategy=brief_histories,
    needs=["texts"],
    kernel=True,
)
def step_reads_text(subject: ArenaSubject, history: History) -> None:
    run = HistoryRun(subject, history)
    for _ in run:
        rows = [(probe, text) for probe in probes_of(run) for text in _texts(run, probe)]
        if not rows:
            continue
        probes, texts = zip(*rows, strict=True)
        trace.mark("batch of more than 64 texts", len(rows) > 64)
        states = run.arena.step_texts(texts, batch_of(probes)._replace(form=run.form))
        expect_equal("number of states", expected=len(rows), actual=len(states))
        for (probe, text), actual in zip(rows, states, strict=True):
            expected = _state_after(run, probe, text)
            expect_equal(f"step of {probe} on tokens {list(text)}", expected=expected, actual=actual)


@history_law(
    "arena.alphas-follow-ids",
    "`get_alphas` gives each live id its model's alpha in float32, and any other id +0.0.",
    strategy=slot_histories,
    needs=["alphas"],
)
def alphas_follow_ids(subject: ArenaSubject, history: History) -> None:
    run = HistoryRun(subject, history)
    for _ in run:
        alphas = {model.id: float32(model.alpha) for model in run.live}
        # A negative id reaches a live slot if it indexes from the end, and a large one if cut to 32 bits.
        model_ids = [*alphas, *run.store.freed_ids, -1, -2, len(alphas), *(2**32 + live for live in alphas)]
        answers = run.arena.alphas(model_ids)
        expect_equal("number of alphas", expected=len(model_ids), actual=len(answers))
        for model_id, actual in zip(model_ids, answers, strict=True):
            what, expected = f"alpha of id {model_id}", show_float32(alphas.get(model_id, 0.0))
            expect(actual is not None, what, expected=expected, actual=actual)
            expect_equal(what, expected=expected, actual=show_float32(actual))
