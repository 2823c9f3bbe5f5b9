"""Each example gate finds its bug, and the fix that the examples' page gives is proved by `control`."""

import shutil

import pytest

FIXES = {
    "loss": ("policy.py", "sequence_losses.mean()", "sequence_losses.sum() / mask.any(1).sum()"),
    "block_pool": ("cache.py", "if len(self.blocks[block]) == BLOCK_TOKENS:", "if True:"),
    "kernel": ("row_sums.py", "width + columns)", "width + columns, mask=columns < length)"),
}
LAWS = {"loss": "masked.idle-row-inert", "block_pool": "pool.member-alone", "kernel": "sums.exact"}


@pytest.mark.parametrize("name", FIXES)
def test_the_bug_is_found_and_its_fix_is_proved(name, report, root, here):
    file, faulty, sound = FIXES[name]
    old, new = root / "examples" / name, shutil.copytree(root / "examples" / name, here / "fixed")
    (new / file).write_text((old / file).read_text().replace(faulty, sound))
    results = report("control", "--gate", old / "gate.py", "--old", old, "--new", new, expect=0)["results"]
    assert [result["law"] for result in results if result["verdict"] == "fixed"] == [LAWS[name]]
    assert {result["new"]["status"] for result in results} <= {"held", "unsupported"}
