"""`gate.model` on a user's own module: a sound one holds, and each way catches its planted fault."""

from pathlib import Path

import pytest

from tests.searching import Searcher, statuses

GATE = Path(__file__).with_name("own_gate.py")


@pytest.fixture(scope="module")
def search():
    with Searcher(GATE.parent, [GATE], family="*") as search:
        yield lambda target, law="*": search(target, law, examples=15, shrink=False, large=False)


@pytest.mark.parametrize("way", ["right", "left", "packed", "cached", "generate"])
def test_a_sound_decoder_holds(search, way):
    assert set(statuses(search(f"sound.{way}"))) == {"held"}


@pytest.mark.parametrize(
    ("target", "law"),
    [
        ("not_causal.right", "padding-inert"),
        ("not_causal.cached", "decoding-agrees"),
        ("own_positions.left", "row-alone"),
        ("picky_and_wrong.left", "padding-inert"),
        ("no_boundaries.packed", "neighbours-inert"),
        ("sound.positions", "neighbours-inert"),
        ("no_reorder.cached", "reorder-follows"),
        ("short_rewind.cached", "rewind-forgets"),
        ("forgets_the_mask.generate", "row-alone"),
        ("scorer_of_1.right", "padding-inert"),
        ("scorer_of_8.right", "padding-inert"),
    ],
)
def test_a_fault_breaks_its_way(search, target, law):
    assert statuses(search(target, law)) == ["broken"]


@pytest.mark.parametrize("kind", ["Strict", "Subclass", "Wrapper"])
def test_another_signature_gets_the_same_verdicts(search, kind):
    assert statuses(search(f"{kind}_sound.left", "row-alone")) == ["held"]
    assert statuses(search(f"{kind}_sound.packed", "neighbours-inert")) == ["held"]
    assert statuses(search(f"{kind}_sound.cached", "rewind-forgets")) == ["held"]
    assert statuses(search(f"{kind}_no_reorder.cached", "reorder-follows")) == ["broken"]


@pytest.mark.parametrize(
    ("target", "law", "reason"),
    [
        ("one_at_a_time.cached", "chunks-agree", "it raises ValueError: only one token may follow a cache"),
        ("declined.left", "row-alone", "it counts from the edge"),
    ],
)
def test_what_is_refused_aloud_or_not_offered_is_unsupported(search, target, law, reason):
    assert [(each.status, each.note) for each in search(target, law)] == [("unsupported", reason)]


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("unbuilt.generate", "unbuilt cannot be built and run: ZeroDivisionError"),
        ("Nameless.right", "its forward must take one of input_ids"),
    ],
)
def test_a_model_that_cannot_be_built_is_an_error(search, target, cause):
    (result,) = search(target, "row-alone")
    assert result.status == "error"
    assert cause in result.note


def test_a_model_is_built_once_for_all_its_laws_and_only_if_one_runs(bystander, here):
    (here / "gate.py").write_text(
        "from bystander.harness import Gate\n"
        f"exec(open({str(GATE)!r}).read().partition('for fault in (')[0])\n"
        "def build(name):\n"
        "    open('built', 'a').write(name)\n"
        "    return Decoder(None)\n"
        "for name in 'abc':\n"
        "    gate.model(partial(build, name), name=name, kind='decoder')\n"
    )
    bystander("check", "--gate", "gate.py", "--target", "[ab].[rl]*", "--examples", 3, expect=0)
    assert sorted((here / "built").read_text()) == ["a", "b"]
