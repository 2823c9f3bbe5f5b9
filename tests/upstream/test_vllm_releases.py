"""vLLM's gate on real wheels, and on copies with faults planted in them."""

import pytest

from tests.searching import Searcher, statuses
from tests.upstream.engines import (
    ALONE,
    FREE,
    TEN_SEEDS,
    VACANT,
    Edit,
    broken_in,
    expect_finding,
    expect_held,
    missed,
    planted,
)

pytestmark = pytest.mark.download

NEWEST, PLANTED_IN = "vllm==0.36.0", "vllm==0.35.0"
ALLOWED = {
    (f"sampling.{name}", ALONE) for name in ("allowed_token_ids", "allowed_token_ids.reordered", "all")
}
PINNED, STALE_ROWS = {("lora.pinned", ALONE)}, {("tables.blocks", VACANT)}
OLDER = ALLOWED | PINNED | {("lora.cpu", ALONE)}
BROKEN = {
    "0.18.0": OLDER | STALE_ROWS | {("lora.loaded", ALONE)},
    "0.26.0": OLDER | STALE_ROWS,
    "0.27.0": OLDER,
    "0.28.0": OLDER,
    "0.35.0": PINNED,
}


def test_the_newest_release_breaks_only_where_an_adapter_is_pinned():
    with Searcher(NEWEST) as search:
        results = search("*")
    assert broken_in(results) == PINNED
    assert all(result.ran for result in results if result.law == f"pool.{ALONE}")


@pytest.mark.findings
@pytest.mark.parametrize("version", BROKEN)
def test_the_whole_gate_on_an_older_release(version):
    with Searcher(f"vllm=={version}") as search:
        assert broken_in(search("*", shrink=False)) == BROKEN[version]


@pytest.mark.findings
@pytest.mark.parametrize(
    ("version", "target", "law", "longest", "fixed_in"),
    [
        ("0.18.0", "sampling.allowed_token_ids", ALONE, 9, None),
        ("0.28.0", "sampling.allowed_token_ids", ALONE, 9, None),
        ("0.28.0", "sampling.allowed_token_ids.reordered", ALONE, 9, None),
        ("0.26.0", "tables.blocks", VACANT, 6, "0.27.0"),
        ("0.18.0", "lora.loaded", ALONE, 9, "0.26.0"),
        ("0.18.0", "lora.cpu", ALONE, 6, "0.35.0"),
        ("0.36.0", "lora.pinned", ALONE, 6, None),
    ],
)
def test_search_finds_a_known_fault_on_every_seed(version, target, law, longest, fixed_in):
    expect_finding(f"vllm=={version}", target, law, TEN_SEEDS, longest=longest)
    if fixed_in:
        expect_held(f"vllm=={fixed_in}", target, law, TEN_SEEDS)


@pytest.mark.findings
def test_the_faults_of_input_batch_need_only_what_any_scheduler_does():
    """A shrunk history may leave a running request idle. These schedule every request in every step."""
    plain, limited = ({"prompt": [0, 1], "allowed_token_ids": allowed} for allowed in (None, [7]))
    moved = "join 0, join 1, step 0 1, leave 0, step 1"
    swapped = "join 0, join 1, step 0 1, leave 0, join 2, step 1 2"
    with Searcher("vllm==0.26.0") as search:
        results = [
            search.replay("tables.blocks", VACANT, [{"prompt": [0]}] * 2, moved),
            search.replay(
                "sampling.allowed_token_ids", ALONE, [plain, limited, plain], f"{moved}, join 2, step 1 2"
            ),
            search.replay("sampling.allowed_token_ids.reordered", ALONE, [plain, limited, plain], swapped),
            search.replay("sampling.allowed_token_ids", ALONE, [plain, limited, plain], swapped),
        ]
    assert [result.status for result in results] == ["broken", "broken", "broken", "held"]


STATES, BIAS = "v1/worker/gpu/sample/states.py", "v1/worker/gpu/sample/logit_bias.py"
TABLES, BLOCK_POOL, MANAGER = "v1/worker/gpu/block_table.py", "v1/core/block_pool.py", "lora/model_manager.py"
NO_RESET = Edit("lora.used lora.cpu", ALONE, MANAGER, "module.reset_lora(index)", "pass")
# Within one copy, no fault reaches the targets of another, bar sampling.all.
COPIES = {
    "views": [
        Edit("sampling.temperature", ALONE, STATES, "np.all((temp_np == 0.0)", "np.any((temp_np == 0.0)"),
        Edit(
            "sampling.seed", ALONE, STATES, "seeds.np[req_idx] = seed", "seeds.np[req_idx] = seed ^ req_idx"
        ),
        Edit("sampling.top_k sampling.all", ALONE, STATES, "np.any(top_k_np !=", "np.all(top_k_np !="),
        Edit("sampling.top_p", ALONE, STATES, "np.any(top_p_np !=", "np.all(top_p_np !="),
        Edit("sampling.min_p", ALONE, STATES, "np.all(self.min_p.np", "np.any(self.min_p.np"),
        Edit(
            "sampling.penalties",
            ALONE,
            "v1/worker/gpu/sample/penalties.py",
            "output_bin_counts.index_fill_(0, idx_long, 0)",
            "pass",
        ),
        Edit("sampling.logit_bias", ALONE, BIAS, "self.num_logit_bias.np[req_idx] = 0", "pass"),
        Edit("sampling.allowed_token_ids", ALONE, BIAS, "self.num_allowed_token_ids.np[req_idx] = 0", "pass"),
        # The 14 histories that `ci` gives the interpreter miss this one on some seeds.
        Edit(
            "sampling.min_tokens",
            ALONE,
            BIAS,
            "self.min_lens.np[req_idx] =",
            "self.min_lens.np[req_idx] +=",
            profile="deep",
        ),
        Edit(
            "sampling.bad_words",
            ALONE,
            "v1/worker/gpu/sample/bad_words.py",
            "self.num_bad_words.np[req_idx] = 0",
            "pass",
        ),
        Edit(
            "tables.tokens",
            ALONE,
            "v1/worker/gpu/lora_utils.py",
            "self.lora_ids[req_index] = NO_LORA_ID",
            "pass",
        ),
        Edit("tables.blocks", ALONE, TABLES, "if not overwrite else 0", ""),
        Edit(
            "prefix_cache.full prefix_cache.hybrid",
            ALONE,
            BLOCK_POOL,
            "self._maybe_evict_cached_block(block)",
            "block.reset_hash()",
        ),
        NO_RESET,
    ],
    "room": [
        Edit(
            "tables.tokens",
            FREE,
            "v1/worker/gpu/states.py",
            "self.free_indices.append(req_idx)",
            "self.free_indices += [req_idx] * (2 if req_idx == 0 else 1)",
        ),
        Edit(
            "prefix_cache.full prefix_cache.hybrid",
            FREE,
            BLOCK_POOL,
            "block.ref_cnt += 1",
            "block.ref_cnt += 2",
        ),
        Edit("lora.loaded", ALONE, MANAGER, "self._last_slot_layout != slot_layout", "False"),
    ],
    "vacant rows": [Edit("tables.blocks", VACANT, TABLES, "max(num_rows, self._num_dirty_rows)", "num_rows")],
}


@pytest.mark.findings
@pytest.mark.parametrize("copy", COPIES)
def test_each_target_catches_a_planted_fault(copy, here):
    assert missed(planted(PLANTED_IN, COPIES[copy], here), COPIES[copy], range(3)) == {}


@pytest.mark.findings
def test_the_target_that_is_already_broken_catches_a_new_fault(report, here):
    subject = planted(NEWEST, [NO_RESET], here / "copy")
    arguments = ("--base", NEWEST, "--target", "lora.pinned", "--law", f"pool.{ALONE}")
    (result,) = report("check", subject, *arguments, expect=1)["results"]
    assert result["failure"]["kind"] == "violation"


@pytest.mark.findings
@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        (
            "v1/core/sched/scheduler.py",
            "len(scheduled_loras) == max_loras",
            "len(scheduled_loras) + 1 == max_loras",
        ),
        (
            "v1/core/sched/scheduler.py",
            "set[int] = set()\n        if self.lora_config:",
            "set[int] = self.pinned\n        if False:",
        ),
        ("v1/engine/core.py", "return self.model_executor.pin_lora(", "return self.scheduler.hold("),
    ],
    ids=["another limit", "pins in the scheduler", "pin_lora tells the scheduler"],
)
def test_the_gate_does_not_blame_a_scheduler_that_may_count_pins(file, old, new, here):
    with Searcher(planted(NEWEST, [Edit("lora.pinned", ALONE, file, old, new)], here)) as search:
        assert statuses(search("lora.pinned", ALONE)) == ["unsupported"]
