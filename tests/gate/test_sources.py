"""Git revisions, and source that is written for a newer Python."""

import pytest

from bystander.harness import CannotRun
from bystander.harness.core.loading.new_syntax import drop_type_syntax
from bystander.harness.core.resolving import resolve


def test_a_revision_leaves_the_work_tree_and_the_index_alone(repository, cleanup):
    file = "sub@dir/src/art/trainer_rank/_impl.py"
    first = repository.commit({file: "old", ".gitattributes": "*.py export-ignore"})
    repository.commit({file: "new"})
    repository.write({file: "staged"})
    repository.git("add", "--all")
    source = resolve(f"{repository.folder}/sub@dir@HEAD@{{1}}", cleanup)
    with open(f"{source.location}/trainer_rank/_impl.py") as exported:
        assert (source.kind, source.commit, exported.read()) == ("art", first, "old")
    assert repository.git("status", "--porcelain") == f"M  {file}"
    assert resolve(f"{repository.folder}/sub@dir", cleanup).commit.endswith("with uncommitted changes")
    for revision in ("nowhere", "--help", ""):
        with pytest.raises(CannotRun, match=f"has no revision '{revision}'"):
            resolve(f"{repository.folder}@{revision}", cleanup)


def test_312_syntax_is_dropped_line_for_line():
    source = (
        "type Pair = tuple[\n    Later, int\n]\ndef first[T](pair: tuple) -> object:\n    return pair[0]\n"
    )
    rewritten, names = drop_type_syntax(source), {}
    exec(rewritten, names)
    assert (names["first"]((7, 8)), names["first"].__code__.co_firstlineno) == (7, 4)
