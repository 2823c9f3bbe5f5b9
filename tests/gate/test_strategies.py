"""Strategies that raise, hang, starve, draw too much, or depend on more than their draws."""

from xml.etree import ElementTree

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
    assert "depends on outside state" in result["note"]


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


@pytest.mark.parametrize(
    "strategy",
    ["st.integers(0, 10**6).filter(lambda n: n % 1000 == 7)", "st.integers().filter(lambda n: False)"],
)
def test_a_strategy_that_discards_nearly_everything_does_not_hold_on_the_rest(write, check, strategy):
    write(
        gate=f"""
        @gate.law("a.counts", {{"n": {strategy}}})
        def counts(n):
            assert n + n == 2 * n
        """
    )
    (result,) = check(expect=2)
    assert "of 100 cases, since its strategy discards nearly all" in result["note"]


def test_a_strategy_with_few_cases_holds_on_all_of_them(write, check):
    write(
        gate="""
        @gate.law("a.counts", {"n": st.integers(0, 9).filter(lambda n: n % 2)})
        def counts(n):
            assert n + n == 2 * n
        """
    )
    (result,) = check(expect=0)
    assert (result["status"], result["examples"]) == ("held", 5)


@pytest.mark.parametrize("value", ["random.randrange(10**6)", "int(numpy.random.randint(10**6))"])
def test_a_global_generator_gives_each_case_other_values(write, check, value):
    write(
        gate=f"""
        import random, numpy.random

        @gate.law("a.counts", {{"n": st.builds(lambda: {value}).filter(lambda n: n % 3 == 0)}})
        def counts(n):
            assert n + n == 2 * n

        @gate.law("b.small", {{"n": st.builds(lambda: {value})}})
        def small(n):
            assert n < 900_000
        """
    )
    counts, small = check(expect=1)
    assert (counts["status"], counts["examples"], small["status"]) == ("held", 100, "broken")


def test_a_case_larger_than_hypothesis_allows_is_run(write, check):
    write(
        gate="""
        @st.composite
        def sizes(draw):
            chunks = st.binary(min_size=4000, max_size=4000)
            return [len(draw(chunks)) for _ in range(draw(st.sampled_from([0, 3])))]

        @gate.law("a.counts", {"sizes": sizes()})
        def counts(sizes):
            assert len(sizes) < 3
        """
    )
    (result,) = check("--examples", 20, expect=1)
    assert result["status"] == "broken"


def test_an_error_keeps_the_finding_of_an_output_that_broke_before_it(write, check, here):
    write(
        gate="""
        import itertools
        calls = itertools.count()

        @gate.law("a.pair", {"n": st.integers(1, 999).map(lambda n: n if next(calls) < 50 else 1 / 0)})
        def pair(n):
            assert {"first": 0, "second": n} == {"first": n, "second": n}
        """
    )
    (result,) = check("--junit", "junit.xml", "--markdown", "report.md", expect=2)
    assert (result["status"], len(result["findings"])) == ("error", 1)
    assert "ZeroDivisionError" in result["note"]
    assert (here / result["case"]).is_file()
    assert {"failure", "error"} <= {part.tag for part in ElementTree.parse(here / "junit.xml").iter()}
    assert all(text in (here / "report.md").read_text() for text in ("ZeroDivisionError", "is broken"))


def test_a_known_entry_excuses_nothing_where_the_search_of_the_base_ends_in_an_error(write, bystander):
    write(
        {
            "old/lib.py": "def pair(n): return {'first': n + (n > 500), 'second': n}",
            "new/lib.py": "def pair(n): return {'first': n + 1, 'second': n + 1}",
            "known.txt": "a.pair",
        },
        gate="""
        import itertools, lib
        calls = itertools.count()

        @gate.law("a.pair", {"n": st.integers(1, 999).map(lambda n: n if next(calls) < 50 else 1 / 0)})
        def pair(n):
            assert lib.pair(n) == {"first": n, "second": n}
        """,
    )
    output = bystander("check", "new", "--base", "old", "--known", "known.txt", "--gate", "gate.py", expect=2)
    assert "a.pair was not searched on the base: ZeroDivisionError" in output
    assert "(known)" not in output
