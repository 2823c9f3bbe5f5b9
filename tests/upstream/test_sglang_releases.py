"""SGLang's gate on real wheels, and on copies of the newest with faults planted in them."""

import pytest

from tests.searching import Searcher
from tests.upstream.engines import (
    ALONE,
    FREE,
    TEN_SEEDS,
    Edit,
    broken_in,
    expect_finding,
    expect_held,
    missed,
    planted,
)

pytestmark = pytest.mark.download

NEWEST = "sglang==1.0.1"
BROKEN = {
    "0.4.6": {"sampling.temperature", "sampling.top_k", "sampling.all", "lora.used", "lora.loaded"},
    "0.4.9.post2": {"sampling.logit_bias", "sampling.all", "lora.used", "lora.loaded"},
    "0.4.9.post3": {"sampling.logit_bias", "sampling.all"},
    "0.4.9.post4": set(),
    "0.5.23": set(),
    "1.0.1": set(),
}


def test_the_merge_of_a_plain_and_a_biased_request_is_fixed(bystander):
    releases = ("--old", "sglang==0.4.9.post3", "--new", "sglang==0.4.9.post4")
    output = bystander("control", *releases, "--target", "sampling.logit_bias", expect=0)
    assert "1 fixed" in output
    assert "logit_bias={" in output


def test_a_copy_of_the_gate_runs(bystander, here):
    (here / "gate.py").write_text(bystander("gates", "sglang", expect=0))
    bystander("check", "--gate", "gate.py", "sglang==0.4.9.post4", "--target", "lora.used", expect=0)


@pytest.mark.findings
@pytest.mark.parametrize("version", BROKEN)
def test_the_whole_gate(version):
    with Searcher(f"sglang=={version}") as search:
        results = search("*", shrink=False)
    assert broken_in(results) == {(target, ALONE) for target in BROKEN[version]}
    if version in ("0.5.23", "1.0.1"):
        assert all(result.ran for result in results if result.law == f"pool.{ALONE}")


@pytest.mark.findings
@pytest.mark.parametrize(
    ("version", "target", "fixed_in"),
    [
        ("0.4.9.post3", "sampling.logit_bias", "0.4.9.post4"),
        ("0.4.9.post2", "lora.used", "0.4.9.post3"),
        ("0.4.6", "sampling.temperature", "0.4.9.post2"),
    ],
)
def test_search_finds_a_known_fault_on_every_seed(version, target, fixed_in):
    expect_finding(f"sglang=={version}", target, ALONE, TEN_SEEDS, longest=8)
    expect_held(f"sglang=={fixed_in}", target, ALONE, TEN_SEEDS)


POOL, PENALTIES = "srt/sampling/sampling_params_pool.py", "srt/sampling/penalties.py"
SLOTS, ALLOCATOR = "srt/lora/mem_pool.py", "srt/mem_cache/allocator/token.py"
FREED = "torch.cat((self.free_pages, free_index))"
# Within one copy, no fault reaches the targets of another, bar sampling.all.
COPIES = {
    "views": [
        Edit(
            "sampling.temperature",
            ALONE,
            POOL,
            "[p.temperature for p in params]",
            "[p.temperature for p in params[::-1]]",
        ),
        Edit(
            "sampling.top_k sampling.all",
            ALONE,
            "srt/sampling/sampling_batch_info.py",
            "(lo, hi) != (TOP_K_ALL, TOP_K_ALL)",
            "hi != TOP_K_ALL",
        ),
        Edit("sampling.top_p", ALONE, POOL, "uses_top_p_host[slots].any()", "uses_top_p_host[slots].all()"),
        Edit("sampling.min_p", ALONE, POOL, "uses_min_p_host[slots].any()", "uses_min_p_host[slots].all()"),
        Edit(
            "sampling.penalties", ALONE, PENALTIES, "tables.counts.index_fill_(0, history_indices, 0)", "pass"
        ),
        Edit(
            "sampling.min_new_tokens", ALONE, PENALTIES, "tables.lens.index_copy_(", "tables.lens.index_add_("
        ),
        Edit(
            "sampling.logit_bias",
            ALONE,
            "srt/sampling/logit_bias.py",
            "live[starts != new_starts]",
            "live[:0]",
        ),
        Edit(
            "sampling.logit_processor",
            ALONE,
            "srt/sampling/sampling_batch_info.py",
            "custom_params for r in reqs]",
            "custom_params for r in reqs[::-1]]",
        ),
        Edit(
            "prefix_cache.radix",
            ALONE,
            "srt/mem_cache/radix_cache.py",
            "child.value[split_len:]",
            "child.value[:-split_len]",
        ),
        Edit(
            "prefix_cache.unified",
            ALONE,
            "srt/mem_cache/unified_cache/components/base.py",
            "value[split_len:]",
            "value[:-split_len]",
        ),
        Edit("lora.used", ALONE, SLOTS, "buffer_view.zero_()", "pass"),
    ],
    "base model": [
        Edit(
            "lora.used",
            ALONE,
            SLOTS,
            "if uid is None:\n            self._clear_buffer_slot_for_base(buffer_id)",
            "if uid is None:",
        )
    ],
    "frees": [
        Edit(
            "tables.tokens",
            ALONE,
            ALLOCATOR,
            FREED,
            "torch.cat((free_index[:1], free_index, self.free_pages))",
        ),
        Edit(
            "lora.loaded",
            ALONE,
            SLOTS,
            "del self.uid_to_buffer_id[uid]\n        self.buffer_id_to_uid[buffer_id] = EMPTY_SLOT",
            "del self.uid_to_buffer_id[uid]",
        ),
    ],
    "room": [
        Edit(
            "tables.tokens prefix_cache.radix prefix_cache.unified",
            FREE,
            ALLOCATOR,
            FREED,
            "torch.cat((self.free_pages, free_index[:4]))",
        ),
        Edit(
            "lora.pinned",
            ALONE,
            "srt/lora/lora_manager.py",
            "return required_slots <= mem_pool_vacancy",
            "return True",
        ),
    ],
}


@pytest.mark.findings
@pytest.mark.parametrize("copy", COPIES)
def test_each_target_catches_a_planted_fault(copy, here):
    assert missed(planted(NEWEST, COPIES[copy], here), COPIES[copy], range(3)) == {}
