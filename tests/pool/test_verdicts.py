"""Whose fault a failure is, wrong declarations, and each command on a pool."""

import re
import shutil
from pathlib import Path

import pytest
from hypothesis import strategies as st

from bystander.harness import CannotRun, Gate
from tests.searching import Searcher

SMALL = Path(__file__).with_name("small")
HEAD = """\
import random, sys, time
from hypothesis import strategies as st
from bystander.harness import Gate, Unsupported
gate = Gate()

class Base:
    def __init__(self): self.members = []
    def join(self, member): self.members.append(member)
    def leave(self, member): self.members.remove(member)
    def step(self, members): return [member.steps for member in members]

def declare(name, **methods):
    options = {"n": st.lists(st.integers(0, 19), min_size=1, max_size=1)}
    gate.pool(options, name=name)(type("Pool", (Base,), methods))
"""
ENGINE = """\
def refuse(refused):
    if refused:
        raise ValueError("refused")
    return 0
"""
ALONE, VACANT, FREE = "member-alone", "vacant-slots-neutral", "capacity-returns"
# The methods that differ from Base's, the law, its status, and words of the message.
POOLS = {
    "too few views": ("step=lambda s, ms: [0]", ALONE, "error", "one view for each member"),
    "no views": ("step=lambda s, ms: None", ALONE, "error", "step() returned None. Return a list"),
    "views by id": ("step=lambda s, ms: {m.id: 0 for m in ms}", ALONE, "error", "returned one dict"),
    "an object": (
        "step=lambda s, ms: [[object()] for m in ms]",
        ALONE,
        "error",
        "cannot be compared. Return plain",
    ),
    "only None": ("step=lambda s, ms: [None for m in ms]", ALONE, "error", "every view was None"),
    "a clock": ("step=lambda s, ms: [time.time_ns() for m in ms]", ALONE, "error", "from the history alone"),
    "no room": ("free=lambda s: None", FREE, "error", "Return how much room"),
    "no slots": ("vacant=lambda s: []", VACANT, "error", "Start it with a slot"),
    "never vacant": ("vacant=lambda s: [] if s.members else [0]", VACANT, "error", "no slot after any step"),
    "no vacant": ("", VACANT, "unsupported", "needs the feature vacant"),
    "a typo": ("leave=lambda s, m: typo, free=lambda s: 0", FREE, "error", "NameError"),
    "a typo in company": ("step=lambda s, ms: [0] if len(ms) < 2 else typo", ALONE, "error", "gate.py:"),
    "always refused": ("step=lambda s, ms: refuse(True)", ALONE, "error", "raised ValueError: refused"),
    "raises in company": ("step=lambda s, ms: [refuse(ms[1:]) for m in ms]", ALONE, "broken", "ValueError"),
    "raises only alone": (
        "step=lambda s, ms: [refuse(len(s.members) < 2) for m in ms]",
        ALONE,
        "broken",
        "an answer (together)",
    ),
    "a refusal hides no earlier fault": (
        "step=lambda s, ms: [len(ms) for m in ms], leave=lambda s, m: refuse(True)",
        ALONE,
        "broken",
        "(together)",
    ),
    "random weights": (
        "__init__=lambda s: vars(s).update(members=[], w=random.random()),step=lambda s, ms: [s.w] * len(ms)",
        ALONE,
        "held",
        "",
    ),
    "options that it changes": (
        "step=lambda s, ms: [m.options['n'].append(0) or m.options['n'] for m in ms]",
        ALONE,
        "held",
        "",
    ),
    "no torch": ("step=lambda s, ms: [refuse('torch' in sys.modules) for m in ms]", ALONE, "held", ""),
}


@pytest.fixture(scope="module")
def search(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pools")
    methods = {name: methods for name, (methods, *_) in POOLS.items()}
    methods["some refused"] = "step=lambda s, ms: [refuse(m.options['n'] == [7]) for m in ms]"
    declarations = "".join(f"declare({name!r}, {text})\n" for name, text in methods.items())
    (folder / "gate.py").write_text(f"from engine import refuse\n{HEAD}{declarations}")
    (folder / "engine.py").write_text(ENGINE)
    with Searcher(folder, [folder / "gate.py"]) as search:
        yield search


@pytest.mark.parametrize("name", POOLS)
def test_verdict(search, name):
    _, law, status, words = POOLS[name]
    (result,) = search(name, law, examples=10, shrink=False)
    assert result.status == status, result.note
    assert words in (result.note or (result.failure.actual if result.failure else ""))


def test_a_history_that_a_member_cannot_run_alone_is_counted_and_replaced(search):
    (result,) = search("some refused", ALONE, examples=30)
    assert (result.status, result.examples) == ("held", 30)
    assert result.discarded


def test_a_gate_that_holds_all_of_its_code_is_its_own_subject(here):
    (here / "gate.py").write_text(f"{HEAD}declare('pool', step=lambda s, ms: [[0][len(ms) - 1] for m in ms])")
    with Searcher(here, [here / "gate.py"]) as search:
        (result,) = search("pool", ALONE)
    assert (result.status, result.failure.what) == ("broken", "step 0, 1")
    assert "IndexError" in result.failure.actual


class Whole:
    def join(self, member): ...
    def leave(self, member): ...
    def step(self, members): ...


async def later(self, member): ...


@pytest.mark.parametrize(
    ("methods", "arguments", "remedy"),
    [
        ({"leave": None}, {}, r"no method leave. Add `def leave\(self, member\)`"),
        ({"step": lambda self: []}, {}, r"Write `def step\(self, members\)`"),
        ({"free": property(lambda self: 1)}, {}, r"Add `def free\(self\)`"),
        ({"join": later}, {}, "no yield or async"),
        ({"__init__": lambda self, size: None}, {}, "'size': declare a default value"),
        ({}, {"options": Whole}, "takes a dict of options"),
        ({}, {"options": {"n": [1, 2]}}, "no Hypothesis strategy"),
        ({}, {"slots": 0}, "at least 1"),
        ({}, {"rtol": float("nan")}, "below 1"),
    ],
)
def test_a_wrong_declaration_names_its_remedy(methods, arguments, remedy):
    with pytest.raises(CannotRun, match=remedy):
        Gate().pool(**{"options": {"n": st.none()}, **arguments})(type("Pool", (Whole,), methods))


def test_a_wrong_declaration_is_exit_2(bystander, here):
    (here / "gate.py").write_text(f"{HEAD}declare('pool', leave=None)")
    assert "Add `def leave(self, member)`" in bystander("check", "--gate", "gate.py", expect=2)


@pytest.fixture
def copy_with(here):
    """A folder in which the sound target has these faults."""
    shutil.copy(SMALL / "gate.py", here)

    def copy(name, *faults):
        text = (SMALL / "engine.py").read_text()
        for fault in faults:
            assert f'self.fault == "{fault}"' in text
            text = text.replace(f'self.fault == "{fault}"', "True")
        (here / name).mkdir()
        (here / name / "engine.py").write_text(text)
        return name

    return copy


ONE_LAW = ("--gate", "gate.py", "--target", "sound", "--law", f"pool.{ALONE}", "--profile", "quick")


def test_a_finding_shows_both_views_replays_and_can_be_known(bystander, here, copy_with):
    subject = copy_with("old", "answers come in row order")
    output = bystander("check", subject, *ONE_LAW, expect=1)
    assert re.search(r"3\. step \d, \d\n  at step 3, the view\[0\] of member \d\n", output)
    assert re.search(r"expected: \d \(alone\)\n    actual:   \d \(together\)", output)
    (case,) = here.glob(".bystander/cases/*/*.json")
    bystander("replay", case, subject, "--gate", "gate.py", expect=1)
    bystander("replay", case, copy_with("new"), "--gate", "gate.py", expect=0)
    (here / "known.txt").write_text(f"pool.{ALONE} target=sound  # in row order\n")
    bystander("check", subject, *ONE_LAW, "--known", "known.txt", expect=0)


def test_an_old_fault_hides_no_earlier_one(bystander, copy_with):
    base = copy_with("old", "a full pool raises")
    assert "inherited" in bystander(
        "check", base, "--base", copy_with("same", "a full pool raises"), *ONE_LAW, expect=0
    )
    worse = copy_with("new", "a full pool raises", "an idle request ticks")
    assert "(together)" in bystander("check", worse, "--base", base, *ONE_LAW, expect=1)


def test_diff_compares_views_and_room(bystander, copy_with):
    arguments = ("--gate", "gate.py", "--target", "sound", "--profile", "quick")
    bystander("diff", copy_with("one"), copy_with("same"), *arguments, expect=0)
    assert "free() at step 3" in bystander(
        "diff", "one", copy_with("leaks", "a pause leaks"), *arguments, expect=1
    )


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_an_engines_gate_names_the_package_that_it_lacks(bystander, here, engine):
    """None in `sys.modules` is how Python says that a package is not there."""
    (here / "without.py").write_text(f"{HEAD}sys.modules['msgspec'] = None\ndeclare('pool')")
    (here / "copy.py").write_text(bystander("gates", engine, expect=0))
    output = bystander("check", "--gate", "without.py", "--gate", "copy.py", expect=2)
    assert "needs the package msgspec: pip install 'bystander[engines]'" in output
