"""Negative controls on our own code: each planted fault breaks the law that it aims at."""

import pytest

from bystander.harness import CannotRun
from bystander.harness.core.commands.faults import hunt
from bystander.harness.core.commands.laws import list_laws
from bystander.harness.core.commands.planning import Selection
from bystander.harness.core.engine.records import Settings
from bystander.harness.gates.own.faults.catalogue import FAULTS
from bystander.harness.gates.own.faults.fault import Fault, Patch
from bystander.harness.gates.own.faults.planting import plant
from bystander.harness.table import OWN_CODE
from bystander.properties import LAWS
from tests.planted.faults import seeded_few

ON_A_GPU = [name for name, fault in FAULTS.items() if fault.backend == "cuda"]


@pytest.mark.parametrize(
    "name",
    [
        *seeded_few([name for name in FAULTS if name not in ON_A_GPU]),
        *(pytest.param(name, marks=pytest.mark.gpu) for name in ON_A_GPU),
    ],
)
def test_fault_is_caught(name, serially, cleanup):
    if FAULTS[name].backend == "interpreter":
        pytest.importorskip("triton")
    # Only the fault that hangs gets a short limit: on a slow machine, an honest step could overrun it.
    settings = Settings(seed=0, hang_seconds=2 if name == "step-never-ends" else None)
    (catch,) = hunt([FAULTS[name]], (), settings, 1, serially, cleanup)
    assert list(catch.seconds_by_law) == [FAULTS[name].law]


def test_every_patch_applies_and_compiles(tmp_path):
    for name, fault in FAULTS.items():
        package = plant(name, OWN_CODE, tmp_path / name)
        for patch in fault.patches:
            text = (package / patch.file).read_text()
            assert text != (OWN_CODE / patch.file).read_text()
            compile(text, patch.file, "exec")


def test_every_law_has_a_fault():
    """The masked and pool laws have theirs in `tests/masked` and `tests/pool`, in small subjects."""
    own = {declared.law for declared in list_laws("builtin", (), Selection())}
    general = {law.id for law in LAWS.values() if law.part in ("masked", "pool", "stream")}
    assert {fault.law for fault in FAULTS.values()} - general == (own | set(LAWS)) - general


def test_a_patch_that_no_longer_applies_is_an_error(tmp_path, monkeypatch):
    stale = Fault("stale", "arena.has-models", "torch", "", [Patch("arena/store.py", "no such text", "")])
    monkeypatch.setitem(FAULTS, "stale", stale)
    with pytest.raises(CannotRun, match=r"stale no longer applies: arena/store\.py"):
        plant("stale", OWN_CODE, tmp_path)


def test_a_fault_that_a_law_misses_fails_the_command(bystander):
    output = bystander(
        "faults",
        "has-models-sticks",
        "stale-descriptor",
        "--law",
        "*has-models",
        "--seeds",
        2,
        "-n0",
        expect=1,
    )
    assert "arena.has-models (2)" in output
    assert "1 caught, 1 missed" in output
