"""What a function is fed, against the oracle."""

from itertools import accumulate
from random import Random

import pytest
import torch

from bystander.harness import Gate
from bystander.properties import PerToken
from bystander.properties.masked import strategies
from bystander.properties.masked.batches import Batches
from bystander.properties.stream import laws, scripts
from bystander.reference.stream import cuts as oracle

IDS = PerToken(0, 10**9, dtype=int)


def test_the_oracle():
    assert oracle.chunks("abcdef", [1, 2], 6) == [list("abc"), ["d"], ["e", "f"]]
    assert oracle.chunks("abcdef", [9, 2, 2], 4) == [list("abc"), ["d"], ["e", "f"]]
    assert oracle.after_reordering(["abc", "xyz"], [1, 1], 2) == [list("xyc"), list("xyz")]
    assert oracle.after_rewinding("abc", 2) == ["a"]


class Recorder:
    """Its state is all that each row has read."""

    def __init__(self):
        def function(ids, state, mask, position_ids):
            self.chunks.append(ids.tolist())
            self.read = [
                [*old, *new] for old, new in zip(state or [[]] * len(ids), ids.tolist(), strict=True)
            ]
            assert mask.shape == (len(ids), len(self.read[0])) and mask.all()
            assert position_ids[0].tolist() == list(range(len(self.read[0])))[-ids.shape[1] :]
            return ids, self.read

        def reorder(state, order):
            assert order.dtype == torch.int64
            return [state[row] for row in order]

        gate = Gate()
        gate.stream(
            {"ids": IDS},
            reorder=reorder,
            rewind=lambda state, n: [oracle.after_rewinding(r, n) for r in state],
        )(function)
        self.subject = gate.targets[0].open("torch")
        self.declaration = self.subject.declaration

    def cases(self, law):
        for seed in range(60):
            case = strategies.small_case(self.declaration, laws.AIMS[law], Random(seed))
            yield (
                case,
                [case.rows.numbers(row, "ids", IDS)[0].tolist() for row in range(len(case.rows.lengths))],
            )

    def feed(self, case, script):
        self.chunks = []
        (batch,) = Batches(self.declaration, case.rows, "float32").of(laws.fed_by(script, case))
        return self.subject.call(batch).outputs["result"].values.tolist()


@pytest.fixture
def recorder():
    return Recorder()


@pytest.mark.parametrize("law", ["decoding-agrees", "chunks-agree", "future-inert", "row-alone"])
def test_chunks(recorder, law):
    for case, rows in recorder.cases(law):
        assert recorder.feed(case, scripts.script_of(case)) == rows
        assert [chunk[0] for chunk in recorder.chunks] == oracle.chunks(
            rows[0], case.change.tail, len(rows[0])
        )


@pytest.mark.parametrize("from_the_start", [False, True])
def test_reordering(recorder, from_the_start):
    for case, rows in recorder.cases("reorder-follows"):
        script = scripts.with_reordering(case, from_the_start=from_the_start)
        sizes, change, expected = scripts.script_of(case).sizes(len(rows[0])), case.change, rows
        cuts = list(accumulate(sizes[:-1]))[change.reorder_after :][: 1 + change.again]
        for turn, cut in enumerate(cuts):
            turn %= len(rows)
            expected = oracle.after_reordering(expected, change.sources[turn:] + change.sources[:turn], cut)
        assert recorder.feed(case, script) == recorder.read == expected


def test_rewinding(recorder):
    for case, rows in recorder.cases("rewind-forgets"):
        assert recorder.feed(case, scripts.with_a_draft(recorder.declaration, case)) == recorder.read == rows
        drafts = min(1 + case.change.again, len(case.change.tail) - case.change.rewind_after)
        fed = sum(len(chunk[0]) for chunk in recorder.chunks)
        assert fed == len(rows[0]) + drafts * sum(case.change.draft)


def test_an_earlier_stream_comes_first(recorder):
    for case, rows in recorder.cases("fresh-start"):
        script = scripts.after_an_earlier_stream(recorder.declaration, case)
        assert recorder.feed(case, script) == recorder.read == rows
        assert [len(chunk[0]) for chunk in recorder.chunks][: len(case.change.earlier)] == case.change.earlier


def test_cuts_come_where_faults_live(recorder):
    aim = laws.AIMS["chunks-agree"]
    large = strategies.large_cases(recorder.declaration, aim, Random(0), None).values()
    cases = [*(case for case, _ in recorder.cases("chunks-agree")), *large]
    sizes = [scripts.script_of(case).sizes(case.rows.lengths[0]) for case in cases]
    cuts = {sum(own[:count]) for own in sizes for count in range(1, len(own))}
    assert sum(own[0] == 1 and own[1] > 1 for own in sizes) >= 5
    assert {2**power + step for power in range(1, 11) for step in (-1, 0, 1)} <= cuts
