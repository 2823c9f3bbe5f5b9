"""The table that opens `docs/upstream.md`, and the releases that the nightly workflow compares with."""

import re
import shlex
from pathlib import Path

import pytest

from .masked_helpers import source_file

ROOT = Path(__file__).parents[2]
ROW = re.compile(r"^\|.*\| `(\S+):(\d+)` \| `bystander (check (\S+) .*)` \|$", re.MULTILINE)
ROWS = ROW.findall((ROOT / "docs/upstream.md").read_text())


@pytest.mark.download
@pytest.mark.findings
@pytest.mark.parametrize(("file", "line", "command", "release"), ROWS, ids=[row[2] for row in ROWS])
def test_each_command_shows_its_finding(report, file, line, command, release):
    results = report(*shlex.split(command), expect=1)["results"]
    assert "broken" in [each["status"] for each in results]
    cause = source_file(*release.split("=="), file).read_text("utf-8").splitlines()[int(line) - 1]
    assert cause.partition("#")[0].strip()


def test_the_nightly_workflow_compares_with_the_releases_of_the_table():
    bases = re.findall(
        r"^ +- (\S+==\S+)$", (ROOT / ".github/workflows/nightly.yml").read_text(), re.MULTILINE
    )
    assert set(bases) >= {release for *_, release in ROWS} > set()
