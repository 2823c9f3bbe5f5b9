"""The manual's code and commands run, and what it lists is what exists."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from itertools import filterfalse
from pathlib import Path

import pytest
import typer
from packaging.requirements import Requirement

from bystander.harness.cli import app
from bystander.harness.core.commands.laws import list_laws
from bystander.harness.core.commands.planning import Selection
from bystander.properties import LAWS

ROOT = Path(__file__).parents[1]
PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    ROOT / "examples/README.md",
    *sorted((ROOT / "docs").glob("*.md")),
    *sorted((ROOT / "benchmarks").glob("*.md")),
]
GUIDES = {"masked.md": "masked", "batches.md": "masked", "streams.md": "stream", "pool.md": "pool"}
WORKFLOWS = sorted((ROOT / ".github/workflows").glob("*.yml"))
# An action's earlier releases run on Node 20, which GitHub has retired.
FIRST_ON_NODE_24 = {"checkout": 5, "setup-python": 6, "cache": 5, "upload-artifact": 6}
BLOCK = re.compile(r"^(?:<!-- (\w+):? ?(\S*) -->\n)?```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
GIT_IDENTITY = {f"GIT_{who}_{what}": "test" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}


def blocks(page, language):
    """What each block needs, and its text. Files are left out."""
    return [
        (value if label == "needs" else "", text)
        for label, value, kind, text in BLOCK.findall(page.read_text())
        if kind == language and label != "file"
    ]


def writes_files(page):
    return any(label == "file" for label, *_ in BLOCK.findall(page.read_text()))


def marked(needs, *values, id):
    """What shows an open fault of another project runs with the other findings, so only with --download."""
    names = {"": [], "findings": ["findings", "download"]}.get(needs, [needs])
    return pytest.param(*values, marks=[getattr(pytest.mark, name) for name in names], id=id)


def programs():
    """A page's blocks run as one program: once those that need nothing, and once more for each need."""
    for page in PAGES:
        found = blocks(page, "python")
        for needs in sorted({needs for needs, _ in found}):
            text = "\n".join(text for wanted, text in found if wanted in ("", needs))
            yield marked(needs, text, id=f"{page.name} {needs}".strip())


def commands():
    for page in filterfalse(writes_files, PAGES):
        for needs, text in blocks(page, "sh"):
            yield from (
                marked(needs, line, id=line) for line in text.splitlines() if line.startswith("bystander ")
            )


def walks():
    """A page that writes files runs from top to bottom: once without needs, and once more for each."""
    for page in filter(writes_files, PAGES):
        for needs in sorted({"", *(needs for needs, _ in blocks(page, "sh"))}):
            yield marked(needs, page, needs, id=f"{page.name} {needs}".strip())


@pytest.fixture
def run_line(bystander, here):
    shutil.copytree(ROOT / "examples", here / "examples")

    def run(line):
        command, _, file = line.partition(" > ")
        (program, *arguments), code = shlex.split(command, comments=True), int(line.endswith("# exit 1"))
        if program == "bystander":
            output = bystander(*arguments, expect=code)
        else:
            start = [sys.executable, "-m", program] if program == "pytest" else [program]
            environment = os.environ | GIT_IDENTITY
            done = subprocess.run(
                [*start, *arguments], cwd=here, env=environment, capture_output=True, text=True
            )
            assert done.returncode == code, done.stdout + done.stderr
            output = done.stdout
        if file:
            (here / file).write_text(output)
        return output

    return run


@pytest.mark.parametrize("program", list(programs()))
def test_code_runs(program, here):
    (here / "page.py").write_text(program)
    done = subprocess.run([sys.executable, "page.py"], cwd=here, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("line", list(commands()))
def test_commands_run(line, run_line):
    assert run_line(line)


@pytest.mark.parametrize(("page", "needs"), list(walks()))
def test_a_page_runs_from_top_to_bottom(page, needs, run_line, here):
    output = None
    for label, value, language, text in BLOCK.findall(page.read_text()):
        if label == "file":
            (here / value).parent.mkdir(exist_ok=True)
            (here / value).write_text(text)
        elif label == "needs" and value != needs:
            output = None
        elif language == "sh":
            output = "".join(run_line(line) for line in text.splitlines() if not line.startswith("make "))
        elif label == "output" and output is not None:
            assert all(line in output for line in text.splitlines()), output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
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
        assert set(re.findall(r"--[a-z][a-z-]*", rest)) <= {
            flag for p in known[name].params for flag in p.opts
        }
    for target in re.findall(r"(?:`|^)make ([a-z-]+)", text, re.MULTILINE):
        assert f"\n{target}:" in (ROOT / "Makefile").read_text()


def test_the_manual_lists_every_law():
    """A family with a guide has its laws there. The page of laws has all others, with their sentences."""
    own = {declared.law: declared.sentence for declared in list_laws("builtin", (), Selection())}
    sentences = own | {law.id: law.sentence for law in LAWS.values()}
    for page, family in GUIDES.items():
        table = (ROOT / "docs" / page).read_text().partition("## Laws\n")[2].partition("\n## ")[0]
        for name in re.findall(rf"^\| `(?:{family}\.)?([a-z-]+)` \| .+ \| .* ?\|$", table, re.MULTILINE):
            del sentences[f"{family}.{name}"]
    rows = re.findall(r"^\| `([\w.-]+)` \| (.+) \|$", (ROOT / "docs/laws.md").read_text(), re.MULTILINE)
    assert dict(rows) == sentences


def test_the_readme_links_to_every_page():
    linked = set(re.findall(r"\]\(docs/([\w-]+\.md)", (ROOT / "README.md").read_text()))
    assert linked == {page.name for page in (ROOT / "docs").glob("*.md")}


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint on the PATH")
def test_workflows_pass_actionlint(here):
    ((_, fork_job),) = blocks(ROOT / "docs/ci.md", "yaml")
    (here / "fork.yml").write_text(fork_job)
    done = subprocess.run(["actionlint", here / "fork.yml", *WORKFLOWS], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


@pytest.mark.parametrize("file", [ROOT / "docs/ci.md", *WORKFLOWS], ids=lambda file: file.name)
def test_no_action_runs_on_node_20(file):
    used = re.findall(r"uses: actions/([\w-]+)\S*@v(\d+)", file.read_text())
    assert len(used) == file.read_text().count("uses: ") > 0
    assert [(name, major) for name, major in used if int(major) < FIRST_ON_NODE_24[name]] == []


def test_the_nightly_job_pins_every_requirement_to_its_lowest_version():
    printed = subprocess.check_output([sys.executable, ROOT / ".github/lowest.py"], text=True)
    pins = dict(line.split("==") for line in printed.splitlines())
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for text in [*project["dependencies"], *project["optional-dependencies"]["transformers"]]:
        requirement = Requirement(text)
        assert f">={pins[requirement.name]}" in map(str, requirement.specifier)


def test_the_sample_job_works_in_a_detached_checkout(bystander, repository, here):
    """As on a runner, which has `origin/main` and no `main`."""
    gate = "import mine\nfrom bystander.harness import Gate\ngate = Gate()\n"
    gate += "@gate.law('small', {})\ndef small():\n    assert mine.SIZE < 5\n"
    repository.git("checkout", "--quiet", "-b", "main")
    repository.commit(
        {"gate.py": gate, "mine.py": "SIZE = 1", "pyproject.toml": "[tool.bystander]\ngates = ['gate.py']"}
    )
    repository.git("checkout", "--quiet", "-b", "change")
    repository.commit({"mine.py": "SIZE = 9"})
    subprocess.run(["git", "init", "--quiet"], cwd=here, check=True)
    subprocess.run(
        ["git", "fetch", "--quiet", repository.folder, "+refs/heads/*:refs/remotes/origin/*"],
        cwd=here,
        check=True,
    )
    subprocess.run(["git", "checkout", "--quiet", "--detach", "origin/change"], cwd=here, check=True)
    ((_, job),) = blocks(ROOT / "docs/ci.md", "yaml")
    base = re.search(r"BASE: (.+)", job)[1].replace("${{ github.base_ref || github.ref_name }}", "main")
    lines = re.findall(r"run: bystander (.+)", job)
    assert len(lines) == 2
    assert "Did you mean origin/main?" in bystander("check", "--base", ".@main...", expect=2)
    for line in lines:
        arguments = shlex.split(line.replace("$BASE", base).replace("$GITHUB_STEP_SUMMARY", "summary.md"))
        assert "mine.SIZE" in bystander(*arguments, expect=1)

    # A push has its own branch for a base. It must pass whatever is broken there, or no cache is saved.
    assert "inherited" in bystander("check", ".", "--base", base.replace("main", "change"), expect=0)
