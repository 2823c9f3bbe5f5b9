"""A law of the user's own has held only if something ran that could have failed it."""

from textwrap import indent

import pytest

from tests.searching import Searcher, statuses

HEAD = """\
import functools, multiprocessing, numpy, pytest, threading, unittest
from hypothesis import assume, strategies as st
from bystander.harness import Gate, Unsupported
from bystander.properties import Violation
import helpers, subject
gate = Gate()
close = functools.partial(numpy.testing.assert_allclose, rtol=1e-6)
def expected(n): return n + n
def mismatch(n): raise RuntimeError(n)
def in_a_rank(n): assert n >= 0
"""
SUBJECT = """
def double(number):
    if number < 0:
        raise ValueError("a negative number")
    return 2 * number
def load_checkpoint(number):
    if number < 0:
        raise OSError
def check_invariants():
    if double(1) != 2:
        raise RuntimeError
def self_test():
    if double(1) != 2:
        raise AssertionError
"""
HELPERS = "def same(one, other):\n    assert one == other\n"
NO_CHECK = "no assert or other check ran"
CANNOT_FAIL = {
    "assert (each == n for each in [1])": "asserts a generator",
    "return subject.double(n) == n, 'it differs'": "returned a truth value",
    "subject.double(n) == n": NO_CHECK,
    "numpy.allclose(subject.double(n), n)": NO_CHECK,
    "numpy.allclose(subject.double(n), expected(n))": NO_CHECK,
    "subject.load_checkpoint(n) == n": NO_CHECK,
    "same = [each == n for each in [1]]\nassert same": "only that there are comparisons",
    "assert (numpy.ones(1) == n).all": "asserts the method all",
    "for each in []:\n    assert each": NO_CHECK,
    "if n < 0:\n    assert subject.double(n) == n": NO_CHECK,
    "return subject.double(n)\nassert False": NO_CHECK,
    "assume(n > 1)\nif n < 0:\n    raise Unsupported('never')": NO_CHECK,
}
CAN_FAIL = [
    "if n == 3:\n    assert subject.double(n) == 6",
    "numpy.testing.assert_equal(subject.double(n), n + n)",
    "unittest.TestCase().assertEqual(subject.double(n), n + n)",
    "if subject.double(n) != n + n:\n    raise Violation('twice', expected=n + n, actual=None)",
    "with pytest.raises(ValueError):\n    subject.double(-1)",
    "if subject.double(n) != n + n:\n    raise AssertionError",
    "if subject.double(n) != n + n:\n    pytest.fail('it differs')",
    "try:\n    subject.double(n)\nexcept ValueError:\n    assert False",
    "try:\n    subject.double(-1)\nexcept ValueError:\n    return\nraise AssertionError",
    "helpers.same(subject.double(n), n + n)",
    "subject.self_test()",
    "subject.check_invariants()",
    "close(subject.double(n), n + n)",
    "if subject.double(n) == n + n:\n    return\nraise AssertionError",
    "if subject.double(n) != n + n:\n    mismatch(n)",
    "with multiprocessing.get_context('fork').Pool(1) as pool:\n    pool.map(in_a_rank, [n])",
    "def inner():\n    assert n >= 0\n(thread := threading.Thread(target=inner)).start()\nthread.join()",
]
BODIES = [*CANNOT_FAIL, *CAN_FAIL]


@pytest.fixture(scope="module")
def verdict(tmp_path_factory):
    folder = tmp_path_factory.mktemp("laws")
    laws = (
        f"@gate.law('own.law', {{'n': st.integers(0, 9)}}, name='{index}')\n"
        f"def law(n):\n{indent(body, '    ')}\n"
        for index, body in enumerate(BODIES)
    )
    for name, text in {"gate": HEAD + "".join(laws), "subject": SUBJECT, "helpers": HELPERS}.items():
        (folder / f"{name}.py").write_text(text)
    with Searcher(folder, [folder / "gate.py"], family="own") as search:
        yield lambda body: statuses(search(str(BODIES.index(body))))[0]


@pytest.mark.parametrize(("body", "cause"), CANNOT_FAIL.items())
def test_a_law_that_cannot_fail_is_an_error(verdict, body, cause):
    assert cause in verdict(body)


@pytest.mark.parametrize("body", CAN_FAIL)
def test_any_kind_of_check_will_do(verdict, body):
    assert verdict(body) == "held"
