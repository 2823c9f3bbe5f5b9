"""Faults in the Triton kernels."""

from .fault import Fault, Patch

FAULTS = (
    Fault(
        "kernel-ignores-stride",
        "arena.backends-agree",
        "interpreter",
        "The kernels take model ids to be contiguous.",
        [Patch("arena/triton_backend.py", "model_ids.stride(0),", "1,")],
    ),
    Fault(
        "kernel-first-arcs-only",
        "arena.scores-match-oracle",
        "interpreter",
        "Only the first block of a state's arcs is written.",
        [
            Patch(
                "arena/kernels/advance.py", ", spans[level][0] + ARCS, spans[level][1], head", ", 0, 0, head"
            )
        ],
    ),
    Fault(
        "kernel-drops-deep-levels",
        "arena.scores-match-oracle",
        "interpreter",
        "Levels of a failure chain past those fetched ahead are skipped.",
        [Patch("arena/kernels/advance.py", "if tail != 0:", "if tail < 0:")],
    ),
    Fault(
        "kernel-tile-edge",
        "arena.scores-match-oracle",
        "interpreter",
        "An arc in the last column of a tile is masked out.",
        [
            Patch(
                "arena/kernels/advance.py",
                "mask = allowed & (tokens >= start) & (tokens < stop)",
                "mask = allowed & (tokens >= start) & (tokens < stop - 1)",
            )
        ],
    ),
    Fault(
        "kernel-alpha-on-dead-rows",
        "arena.sentinel-rows-zero",
        "interpreter",
        "A row without a model is scaled by slot 0's alpha, giving -0.0.",
        [
            Patch(
                "arena/kernels/advance.py",
                "alpha = tl.where(live, tl.load(p_slot + ALPHA), 0)",
                "alpha = tl.load(p_slot + ALPHA)",
            )
        ],
    ),
    Fault(
        "kernel-ids-cut-to-32-bits",
        "arena.dead-ids-fail-closed",
        "interpreter",
        "Ids are narrowed before they are checked.",
        [
            Patch(
                "arena/kernels/common.py",
                "    known = (model_id >= 0)",
                "    model_id = model_id.to(tl.int32)\n    known = (model_id >= 0)",
            )
        ],
    ),
    Fault(
        "kernel-boosts-eos-twice",
        "arena.fused-matches-dense",
        "interpreter",
        "`boost_` adds both the ordinary score and the eos score to that column.",
        [Patch("arena/triton_backend.py", "skipped = -1 if eos_id is None else eos_id", "skipped = -1")],
    ),
    Fault(
        "kernel-truncates-bfloat16",
        "arena.fused-matches-dense",
        "interpreter",
        "bfloat16 sums are cut, not rounded.",
        [Patch("arena/kernels/common.py", "(bits + 0x7FFF + ((bits >> 16) & 1)) >> 16", "bits >> 16")],
    ),
    Fault(
        "kernel-ignores-text-stride",
        "arena.step-reads-text",
        "interpreter",
        "The step kernel takes a row's tokens to be contiguous.",
        [Patch("arena/kernels/step.py", "p_tokens += step_stride", "p_tokens += 1")],
    ),
    Fault(
        "kernel-takes-blanks",
        "arena.step-reads-text",
        "interpreter",
        "The step kernel skips padding but not a blank.",
        [Patch("arena/kernels/step.py", " & (tokens < vocab_size)", "")],
    ),
    Fault(
        "kernel-fuses-multiply-add",
        "arena.fused-matches-dense",
        "cuda",
        "The compiler may fuse the scaling by alpha into the addition.",
        [Patch("launching.py", '"enable_fp_fusion": False', '"enable_fp_fusion": True')],
    ),
)
