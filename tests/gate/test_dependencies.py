"""`--with-deps` and `--with`, against a folder of wheels, and on real releases."""

import os
import shutil
import zipfile
from importlib.metadata import version

import pytest

GATE = """
import kit

@gate.law("series", {})
def series():
    assert kit.SERIES == "0.1"
"""
KIT = """
import importlib.metadata, importlib.util
import platformdirs
from part import SERIES
assert platformdirs.SERIES == "1.0"  # The harness has loaded another.
assert importlib.util.find_spec("typer") is None
assert "typer" not in {found.name for found in importlib.metadata.distributions()}
assert importlib.util.find_spec("numpy")
"""


@pytest.fixture
def offer(tmp_path, monkeypatch):
    """Adds a wheel to the only place in which pip looks. The cache is empty."""
    (folder := tmp_path / "wheels").mkdir()
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("BYSTANDER_CACHE", str(tmp_path / "the cache"))
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(folder))

    def add(name, number, *requires, code=None):
        lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {number}"]
        lines += [f"Requires-Dist: {requirement}" for requirement in requires]
        with zipfile.ZipFile(path := folder / f"{name}-{number}-py3-none-any.whl", "w") as wheel:
            wheel.writestr(f"{name}.py", code or f"SERIES = {number!r}")
            wheel.writestr(f"{name}-{number}.dist-info/METADATA", "\n".join(lines))
            wheel.writestr(f"{name}-{number}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
            wheel.writestr(f"{name}-{number}.dist-info/RECORD", "")
        return path

    return add


def test_a_wheel_gets_what_it_declares_sees_nothing_else_and_then_works_offline(
    offer, write, report, bystander
):
    offer("part", "0.1", "numpy", "kit", "platformdirs")
    offer("part", "0.2")
    wheels = offer("platformdirs", "1.0").parent
    write(gate=GATE)
    wheel = offer("kit", "1.0", "part>=0.1", "numpy<1", "absent; extra == 'all'", code=KIT)
    command = ("check", shutil.move(wheel, wheels.parent), "--gate", "gate.py")
    assert "--with-deps gives" in bystander(*command, expect=2)
    (subject,) = report(*command, "--with-deps", expect=0)["subjects"]
    assert subject["environment"] == {
        "packages": ["part 0.1", "platformdirs 1.0"],
        "unmet": [f"numpy<1 (it has {version('numpy')})"],
    }
    shutil.rmtree(wheels)
    assert "packages of its own: part 0.1" in bystander(*command, "--with-deps", expect=0)


def test_with_replaces_a_declared_requirement_and_is_in_the_replay_command(offer, write, bystander):
    offer("part", "0.2")
    project = "[project]\nname = 'kit'\ndependencies = ['part==0.1']"
    write({"pyproject.toml": project}, gate=GATE, kit="from part import SERIES")
    flags = ("--gate", "gate.py", "--with-deps", "--with", "part==0.2")
    assert " ".join(flags) in bystander("check", *flags, expect=1)


def test_a_gate_asks_only_for_what_is_not_installed(offer, write, report):
    offer("part", "0.1")
    write(gate=f"WITH_PACKAGES = ['part', 'typer']{GATE}", kit="import typer\nfrom part import SERIES")
    (subject,) = report("check", "--gate", "gate.py", expect=0)["subjects"]
    assert subject["environment"]["packages"] == ["part 0.1"]


@pytest.mark.parametrize(
    ("head", "flags", "cause"),
    [
        ("", ["--with", "absent"], "cannot install absent from wheels"),
        ("", ["--with", "not one!"], "is not a requirement"),
        ("", ["--with", "numpy<1"], "a subject shares the numpy"),
        ("", ["--with", "part @ file:///part.tar.gz"], "nothing is built"),
        ("WITH_DEPS = True", [], "lists its dependencies neither"),
        ("WITH_PACKAGES = 'part'", [], "must spell these out"),
    ],
)
def test_what_cannot_be_given_says_why(offer, write, bystander, head, flags, cause):
    write(gate=head + GATE)
    assert cause in bystander("check", "--gate", "gate.py", *flags, expect=2)


OLD_RELEASES = {
    "transformers==4.53.0": """
        import torch
        from transformers import GPT2Config, GPT2Model

        @gate.law("causal", {})
        def causal():
            model = GPT2Model(GPT2Config(vocab_size=8, n_embd=8, n_layer=1, n_head=2)).eval()
            whole, start = (model(torch.tensor([ids])).last_hidden_state[0] for ids in ([1, 2, 3], [1, 2]))
            torch.testing.assert_close(whole[:2], start)
        """,
    "diffusers==0.12.1": """
        import torch
        from diffusers import DDPMScheduler

        @gate.law("row-alone", {})
        def row_alone():
            add, x, steps = DDPMScheduler().add_noise, torch.randn(2, 3), torch.tensor([5, 900])
            assert torch.equal(add(x, x, steps)[:1], add(x[:1], x[:1], steps[:1]))
        """,
}


@pytest.mark.download
@pytest.mark.findings
@pytest.mark.parametrize("release", OLD_RELEASES)
def test_an_old_release_loads_and_then_needs_no_index(write, check, release):
    write(gate=OLD_RELEASES[release])
    check(release, "--with-deps", expect=0)
    check(release, "--with-deps", expect=0, PIP_NO_INDEX="1")
