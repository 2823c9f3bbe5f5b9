"""The gate of the stored samples. Its law fails from the second call on, so its case needs an earlier one."""

from hypothesis import strategies as st

from bystander.harness import Gate

gate = Gate()
VALUE = (float("nan"), {1: b"x"}, {2}, frozenset({None}), [-0.0, True, "text"])
calls = []


@gate.law("sample.forgets", {"number": st.integers(0, 1), "value": st.just(VALUE)}, name="a target")
def forgets(number, value):
    calls.append(number)
    assert len(calls) == 1 or repr(value) != repr(VALUE)
