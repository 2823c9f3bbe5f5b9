"""What the tests of vLLM's and SGLang's gates share."""

from typing import NamedTuple

from tests.searching import Searcher, statuses

from .masked_helpers import edited_copy

ALONE, VACANT, FREE = "member-alone", "vacant-slots-neutral", "capacity-returns"
TEN_SEEDS = range(10)


class Edit(NamedTuple):
    """A fault to plant, and the targets that must catch it."""

    targets: str
    law: str
    file: str
    old: str
    new: str
    profile: str = "ci"


def planted(release, edits, folder):
    """A copy of the release's source with these edits."""
    package = release.partition("==")[0]
    return edited_copy(release, package, [(edit.file, edit.old, edit.new) for edit in edits], folder)


def missed(subject, edits, seeds=(0,)):
    """Each target that did not catch its fault on every seed, and what it said."""
    with Searcher(subject) as search:
        said = {
            (target, edit.law): statuses(search(target, edit.law, seeds, shrink=False, profile=edit.profile))
            for edit in edits
            for target in edit.targets.split()
        }
    return {key: words for key, words in said.items() if set(words) != {"broken"}}


def broken_in(results):
    """The broken laws of a whole gate, which must have run with no error and refused no history."""
    assert set(statuses(results)) <= {"held", "broken", "unsupported"}
    assert not [result.label for result in results if result.discarded or result.unstable]
    return {(r.target, r.law.removeprefix("pool.")) for r in results if r.status == "broken"}


def expect_finding(release, target, law, seeds, *, longest):
    with Searcher(release) as search:
        results = search(target, law, seeds)
    assert statuses(results) == ["broken"] * len(seeds)
    assert max(len(result.counterexample.lines) for result in results) <= longest
    assert not any(result.unstable for result in results)


def expect_held(release, target, law, seeds):
    with Searcher(release) as search:
        results = search(target, law, seeds)
    assert statuses(results) == ["held"] * len(seeds)
    assert not any(result.discarded for result in results)
