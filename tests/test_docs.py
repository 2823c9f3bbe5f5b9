"""The manual's code and commands run, and what it lists is what exists."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from bystander.harness.cli import app
from bystander.harness.core.commands.laws import list_laws
from bystander.harness.core.commands.planning import Selection
from bystander.properties import LAWS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^(?:<!-- needs: (\w+) -->\n)?```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def blocks(page, language):
    return [(needs, text) for needs, kind, text in BLOCK.findall(page.read_text()) if kind == language]


def marked(needs, *values, id):
    return pytest.param(*values, marks=[getattr(pytest.mark, needs)] if needs else [], id=id)


def programs():
    """A page's blocks run as one program: once those that need nothing, and once more for each need."""
    for page in PAGES:
        found = blocks(page, "python")
        for needs in sorted({needs for needs, _ in found}):
            text = "\n".join(text for wanted, text in found if wanted in ("", needs))
            yield marked(needs, text, id=f"{page.name} {needs}".strip())


def commands():
    for page in PAGES:
        for needs, text in blocks(page, "sh"):
            yield from (
                marked(needs, line, id=line) for line in text.splitlines() if line.startswith("bystander ")
            )


@pytest.mark.parametrize("program", list(programs()))
def test_code_runs(program, here):
    (here / "page.py").write_text(program)
    done = subprocess.run([sys.executable, "page.py"], cwd=here, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("line", list(commands()))
def test_commands_run(line, bystander, here):
    shutil.copytree(ROOT / "examples", here / "examples")
    assert bystander(*shlex.split(line, comments=True)[1:], expect=int(line.endswith("# exit 1")))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_flags_and_make_targets_exist(page):
    text = page.read_text()
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.+)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings], anchor
    known = typer.main.get_command(app).commands
    for name, rest in re.findall(rf"bystander ({'|'.join(known)})\b([^`\n]*)", text):
        assert set(re.findall(r"--[a-z]+", rest)) <= {flag for p in known[name].params for flag in p.opts}
    for target in re.findall(r"(?:`|^)make ([a-z-]+)", text, re.MULTILINE):
        assert f"\n{target}:" in (ROOT / "Makefile").read_text()


def test_the_page_of_laws_is_whole():
    rows = re.findall(r"^\| `([\w.-]+)` \| (.+) \|$", (ROOT / "docs/laws.md").read_text(), re.MULTILINE)
    own = {declared.law: declared.sentence for declared in list_laws("builtin", (), Selection())}
    assert dict(rows) == own | {law.id: law.sentence for law in LAWS.values()}


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint on the PATH")
def test_workflows_pass_actionlint(here):
    ((_, fork_job),) = blocks(ROOT / "docs/ci.md", "yaml")
    (here / "fork.yml").write_text(fork_job)
    files = [here / "fork.yml", *(ROOT / ".github/workflows").glob("*.yml")]
    done = subprocess.run(["actionlint", *files], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")
