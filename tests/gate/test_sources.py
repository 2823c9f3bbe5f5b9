"""Wheels, the cache and git revisions."""

import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from bystander.harness import CannotRun
from bystander.harness.sources.releases import fetch_release, sha256_of
from bystander.harness.sources.source import resolve
from bystander.harness.upstream.art_loader import drop_312_syntax


@pytest.fixture
def wheel(here, tmp_path, monkeypatch):
    """A release that pip can find with no network, and an empty cache."""
    path = here / "toy_art-1.0-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("art/trainer_rank/_impl.py", "")
        archive.writestr(
            "toy_art-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: toy-art\nVersion: 1.0\n"
        )
        archive.writestr("toy_art-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
    monkeypatch.setenv("BYSTANDER_CACHE", str(tmp_path / "the cache"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", here.as_uri())
    return path


def test_a_release_is_fetched_once_in_parallel_and_then_works_offline(wheel, tmp_path, cleanup):
    interrupted = tmp_path / "the cache/wheels/toy-art-1.0.partial"
    interrupted.mkdir(parents=True)
    (interrupted / "toy_art-0.1-py3-none-any.whl").write_text("half a download")
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(fetch_release, ["toy-art", "Toy_Art"] * 2, ["1.0"] * 4))) == 1
    digest = sha256_of(wheel)
    assert resolve(str(wheel), cleanup).sha256 == digest
    wheel.unlink()
    source = resolve("toy-art==1.0", cleanup)
    assert (source.kind, source.version, source.sha256) == ("art", "1.0", digest)
    assert not interrupted.exists()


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
    rewritten, names = drop_312_syntax(source), {}
    exec(rewritten, names)
    assert (names["first"]((7, 8)), names["first"].__code__.co_firstlineno) == (7, 4)
