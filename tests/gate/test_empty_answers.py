"""An adapter that answers with nothing does not get a law held."""

import re
import sys
from pathlib import Path

import pytest

from bystander import accelerated
from bystander.accelerated import BiasingArena, BoostingTree
from bystander.harness.gates.own.adapters import OurPlanner
from bystander.harness.tensors import TensorArena
from bystander.properties import LAWS, Built, PhraseList, Refused, Setup, Violation
from bystander.properties.arena import protocol as arena_protocol
from bystander.properties.arena.cases import Add, History, Listing, Remove
from bystander.properties.planner import protocol as planner_protocol
from bystander.properties.planner.cases import Budget, Cluster, Idle, Mix, Observation, Workload
from bystander.properties.trace import trace
from bystander.reference import Extent, Price, Row

ROWS = (Row((1, 2), hidden_states=True), Row((1, 3), hidden_states=True))
MIX = Mix(Setup(), (Observation(ROWS, 10_000, 1_000),), ROWS, (Idle(),), Budget(width=2))
PHRASES = PhraseList(((0, 1), (1,)))
CASES = {
    Mix: MIX,
    Cluster: Cluster((MIX, MIX)),
    Workload: Workload(Setup(), Row((1,), hidden_states=True), 1_000, 500, (4,)),
    History: History(3, (Add(PHRASES), Add(PHRASES), Remove())),
    Listing: Listing(3, PHRASES, order=(1, 0)),
}


class Arenas:
    features = frozenset({"layout", "addresses", "compact", "reserve", "state-dict", "texts", "alphas"})
    scorings = ("exact",)

    def comparable(self, phrases):
        return phrases

    def build(self, phrases, vocab_size):
        tree = BoostingTree.from_token_ids(phrases.phrases, vocab_size)
        return Built(tree, tree.num_states, tree.num_arcs)

    def new_arena(self, vocab_size, on_move, headroom_bytes):
        return TensorArena(BiasingArena(vocab_size, on_move))


@pytest.fixture
def check(monkeypatch):
    """Checks a law on our own code, with the answers of one method changed. Returns what was not compared."""
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))

    def run(law_id, method=None, change=None):
        is_planner = law_id.startswith("planner.")
        subject = OurPlanner(accelerated, "fitted") if is_planner else Arenas()
        maker = "new_planner" if is_planner else "new_arena"
        make = getattr(subject, maker)

        def changed(owner):
            if method and hasattr(owner, method):
                answer = getattr(owner, method)
                setattr(owner, method, lambda *arguments: change(answer(*arguments)))
            return owner

        setattr(changed(subject), maker, lambda *arguments: changed(make(*arguments)))
        trace.restart()
        LAWS[law_id].check(subject, CASES[LAWS[law_id].case_type])
        return {
            mark.removeprefix("not compared: ") for mark in trace.marks if mark.startswith("not compared")
        }

    return run


def setting(**fields):
    return lambda answer: answer._replace(**fields)


def always(answer):
    return lambda _: answer


def in_each(change):
    return lambda answers: map(change, answers)


def refusing(_):
    raise Refused(1, 0, 0)


def in_each_placement(**fields):
    return lambda plan: plan._replace(
        placements={i: p._replace(**fields) for i, p in plan.placements.items()}
    )


def without_extents(layout):
    return layout._replace(slots=[slot._replace(extent=Extent()) for slot in layout.slots])


ACCOUNTING = "planner.accounting-matches-oracle"
NO_COUNTS = dict.fromkeys(["groups", "packed_tokens", "active_tokens", "logical_tokens", "output_bytes"])
NO_PRICE = always(Price(None, None, None))

EMPTY = [
    (ACCOUNTING, "plan", setting(**NO_COUNTS, placements={}), "packed_tokens"),
    (ACCOUNTING, "plan", setting(groups=None), "groups"),
    (ACCOUNTING, "plan", setting(output_bytes=None), "output_bytes"),
    (ACCOUNTING, "plan", lambda p: p._replace(placements={1: p.placements[1]}), "without a placement"),
    (ACCOUNTING, "plan", in_each_placement(rows=[], parents=[-1]), "number of packed rows"),
    ("planner.inactive-calibration-free", "price", NO_PRICE, "required_bytes of the price"),
    ("planner.inactive-presence-free", "price", setting(retained_bytes=None), "retained_bytes of the price"),
    ("planner.inactive-presence-free", "admit", setting(required_bytes=None), "of the admission"),
    ("planner.inactive-length-free", "lower_bound", NO_PRICE, "of the lower bound"),
    ("planner.inactive-length-free", "waves", in_each(setting(required_bytes=None)), "of the wave"),
    ("planner.inactive-split-free", "admit", setting(chunks=[], prices=[]), "chunks"),
    ("planner.order-free", "admit", setting(chunks=[[]]), "chunks"),
    ("planner.order-free", "admit", setting(prices=[]), "prices"),
    ("planner.inactive-wave-free", "waves", always([]), "items in the waves"),
    ("planner.telemetry-counts-all", "waves", always([]), "items in the waves"),
    ("planner.wave-runs-as-priced", "waves", always([]), "items in the waves"),
    ("planner.wave-runs-as-priced", "waves", in_each(setting(prices=[])), "prices of the wave"),
    ("planner.admitted-fits", "waves", refusing, "no item that is left"),
    ("planner.wave-is-widest", "waves", refusing, "got 'refused"),
    ("planner.ranks-agree", "on_ranks", always([]), "ranks that answered"),
    ("planner.ranks-agree", "on_ranks", always([None, None]), "ranks that answered"),
    ("planner.ranks-agree", "waves", always([]), "items in the waves"),
    ("planner.trusted-price-tight", "price", always(Price(0, 0, trusted=False)), "at least the true"),
    ("arena.offsets-non-negative", "layout", setting(slots=[]), "slots in the layout"),
    ("arena.free-slots-empty", "layout", setting(slots=[]), "slots in the layout"),
    ("arena.state-dict-round-trip", "layout", setting(slots=[]), "slots in the layout"),
    ("arena.extents-in-bounds", "layout", without_extents, "a state or an arc"),
    ("arena.reserve-holds", "addresses", always([]), "addresses with a model live"),
    ("arena.refusal-changes-nothing", "addresses", always([None]), "addresses with a model live"),
    ("arena.step-reads-text", "step_texts", always([]), "number of states"),
    ("arena.alphas-follow-ids", "alphas", always([]), "number of alphas"),
    ("arena.alphas-follow-ids", "alphas", lambda alphas: [None] * len(alphas), "alpha of id 0"),
    ("tree.order-free", "advance", setting(scores=[[]]), "row lengths of scores"),
]


@pytest.mark.parametrize(
    ("law", "method", "change", "message"), EMPTY, ids=[f"{row[0]} {row[1]}" for row in EMPTY]
)
def test_an_empty_answer_breaks_the_law(check, law, method, change, message):
    assert check(law) == set()
    with pytest.raises(Violation, match=message):
        check(law, method, change)


@pytest.mark.parametrize(
    ("law", "method", "change", "left_out"),
    [
        (ACCOUNTING, "plan", setting(active_tokens=None), "active tokens"),
        (ACCOUNTING, "plan", setting(placements={}), "placements"),
        (ACCOUNTING, "plan", in_each_placement(parents=None), "parents"),
        ("planner.inactive-calibration-free", "learned", always(None), "what was learned"),
        ("planner.all-inactive-costs-nothing", "learned", always([]), "what was learned"),
    ],
)
def test_what_a_planner_may_leave_out_is_counted(check, law, method, change, left_out):
    assert check(law, method, change) == {left_out}


def test_the_lists_of_features_are_those_that_the_laws_ask_for_and_the_manual_explains(root):
    manual = (root / "docs/adapters.md").read_text()
    explained = {
        name for cell in re.findall(r"^\| (`[a-z`, -]+`) \|", manual, re.M) for name in cell.split(", ")
    }
    for part, protocol in (("arena", arena_protocol), ("planner", planner_protocol)):
        code = "".join(path.read_text() for path in Path(protocol.__file__).parent.glob("*.py"))
        asked = re.findall(r'\.has\("([\w-]+)"\)|"([\w-]+)" (?:not )?in (?:subject\.)?features', code)
        needed = {name for law in LAWS.values() if law.id.startswith(f"{part}.") for name in law.needs}
        assert needed | set(map("".join, asked)) == protocol.FEATURES
        assert {f"`{name}`" for name in protocol.FEATURES} <= explained
