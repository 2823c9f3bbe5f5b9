"""Whose fault a failure is, when it does not come straight up the stack."""

import pytest

MINE = """
import collections

def fail(n): raise ValueError("no")
async def fail_later(n): fail(n)
def __getattr__(name): raise AttributeError(name)

def fail_in_a_circle(n):
    try:
        fail(n)
    except ValueError as error:
        raise error from error

def fall_back(n):
    try:
        import missing
    except ImportError:
        fail(n)

def give_up(n):
    try:
        import missing
    except ImportError:
        raise RuntimeError("install it")

class Mute(Exception):
    def __str__(self): return self.missing

def fail_mutely(n): raise Mute

class Store(collections.UserDict):
    def __repr__(self): return "a store"
"""
GATE = """
import asyncio, multiprocessing, threading

from bystander.properties import Violation
import mine

def in_a_thread(function, n):
    thread = threading.Thread(target=function, args=[n])
    thread.start()
    thread.join()

def in_a_child(function, n):
    child = multiprocessing.get_context("fork").Process(target=function, args=[n])
    child.start()
    child.join()

def negative(n):
    assert n < 0

async def in_a_group(n):
    async with asyncio.TaskGroup() as group:
        group.create_task(mine.fail_later(n))

@gate.law("law", {"n": st.just(1)})
def law(n):
    """
BODIES = {
    "an exception in a thread": ("in_a_thread(mine.fail, n)", "broken"),
    "an assert in a thread": ("in_a_thread(negative, n)", "broken"),
    "an assert in a child process": ("in_a_child(negative, n)", "broken"),
    "a typo in a thread": ("in_a_thread(lambda n: nn, n)", "error"),
    "a pool's worker": ("multiprocessing.get_context('fork').Pool(1).map(mine.fail, [n])", "broken"),
    "a task group": ("asyncio.run(in_a_group(n))", "broken"),
    "its own cause": ("mine.fail_in_a_circle(n)", "broken"),
    "a fallback for a missing package": ("mine.fall_back(n)", "broken"),
    "no fallback": ("mine.give_up(n)", "error"),
    "no text": ("mine.fail_mutely(n)", "broken"),
    "the wrong message": (
        "with __import__('pytest').raises(ValueError, match='yes'): mine.fail(n)",
        "broken",
    ),
    "objects in a violation": ("raise Violation('x', expected=1, actual=mine.Store())", "broken"),
    "a typo that __getattr__ sees": ("mine.fial(n)", "error"),
    "a wrong argument to an inherited method": ("mine.Store().update(n)", "error"),
    "an inherited method that fails": ("mine.Store()[n]", "broken"),
    "a typo in a handler": ("try: mine.fail(n)\n    except ValueError: prnt(n)", "error"),
}


@pytest.mark.parametrize(("body", "status"), BODIES.values(), ids=BODIES)
def test_whose_fault(write, check, body, status):
    write(mine=MINE, gate=GATE + body)
    (result,) = check(expect=1 if status == "broken" else 2)
    assert (result["status"], result["unstable"]) == (status, False)


def test_a_folder_named_like_site_packages_holds_no_library(write, check):
    write(
        {"my-packages/mine.py": MINE},
        gate="import sys; sys.path.append('my-packages')" + GATE + "mine.fail(n)",
    )
    assert check(expect=1)[0]["failure"]["actual"] == "ValueError: no"
