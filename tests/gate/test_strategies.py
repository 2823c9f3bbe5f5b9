"""Strategies that raise, hang, or depend on more than their draws."""

import pytest


@pytest.mark.parametrize(
    ("ending", "wrong", "status"),
    [("1 / 0", 0, "broken"), ("1 / 0", 7, "error"), ("time.sleep(1000)", 0, "broken")],
)
def test_a_strategy_that_fails_takes_nothing_from_the_cases_before_it(write, check, ending, wrong, status):
    write(
        gate=f"""
        import itertools, time
        calls = itertools.count()

        def counted(_):
            if (n := next(calls)) >= 3:
                {ending}
            return n

        @gate.law("a.counts", {{"n": st.integers().map(counted)}})
        def counts(n):
            assert n != {wrong}
        """
    )
    (result,) = check(expect=1 if status == "broken" else 2)
    assert result["status"] == status


@pytest.mark.parametrize("again", ["n in bad", "False"], ids=["on one value", "only once"])
@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("sys.exit()", "SystemExit"),
        ("st.integers(5, 1).validate()", "max_value=1 < min_value=5"),
        ("return object()", "object"),
    ],
)
def test_a_mistake_just_before_the_last_case_is_an_error(write, check, mistake, cause, again):
    write(
        gate=f"""
        import itertools, sys
        calls, bad = itertools.count(), []

        def built(n):
            if next(calls) == 19 or {again}:
                bad.append(n)
                {mistake}
            return n

        @gate.law("a.counts", {{"n": st.integers().map(built)}})
        def counts(n):
            assert n + n == 2 * n
        """
    )
    (result,) = check("--examples", 20, expect=2)
    assert result["status"] == "error"
    assert cause in result["note"]


DEPENDS_ON_EARLIER_CALLS = """
import itertools
calls = itertools.count()

@st.composite
def numbers(draw):
    return draw(st.integers(0, 10**6 + next(calls) // {calls_with_one_bound}))

@gate.law("a.counts", {{"n": numbers()}})
def counts(n):
    assert n + n == 2 * n
"""


def test_a_strategy_that_depends_on_outside_state_does_not_hold_on_a_few_cases(write, check):
    write(gate=DEPENDS_ON_EARLIER_CALLS.format(calls_with_one_bound=1))
    (result,) = check(expect=2)
    assert result["status"] == "error"
    assert "depends on something other than its draws" in result["note"]


def test_such_a_strategy_will_do_if_it_gives_all_the_cases(write, check):
    write(gate=DEPENDS_ON_EARLIER_CALLS.format(calls_with_one_bound=40))
    (result,) = check(expect=0)
    assert (result["status"], result["examples"]) == ("held", 100)


def test_a_case_that_the_strategy_discards_is_no_mistake(write, check):
    write(
        gate="""
        import hypothesis

        @st.composite
        def even(draw):
            n = draw(st.integers().filter(lambda n: n % 3))
            hypothesis.assume(n % 2 == 0)
            return n

        @gate.law("a.halves", {"n": even()})
        def halves(n):
            assert n // 2 * 2 == n
        """
    )
    (result,) = check(expect=0)
    assert (result["status"], result["examples"]) == ("held", 100)
