"""The masks against a walk up the parents."""

from dataclasses import replace

import pytest
import torch

from bystander.accelerated import ModelShape, Planner
from bystander.accelerated.training.tree import BLOCK_TOKENS, DENSE_BLOCK_TOKENS, Tree


def ancestors(group, window):
    visible = torch.eye(group.packed_tokens, dtype=torch.bool)
    for row, parent in enumerate(group.parents.tolist()):
        if parent >= 0:
            visible[row] |= visible[parent]
    return visible & (group.positions[:, None] - group.positions < (window or 10**9))


def expand(counts, numbers):
    """A block list as a [rows, rows] table."""
    blocks = torch.zeros(numbers.shape[-2:], dtype=torch.bool)
    for block, count in enumerate(counts[0, 0].tolist()):
        blocks[block, numbers[0, 0, block, :count]] = True
    return blocks.repeat_interleave(BLOCK_TOKENS, 0).repeat_interleave(BLOCK_TOKENS, 1)


@pytest.mark.parametrize("window", [None, 1, 200])
@pytest.mark.parametrize("longest", [2, 128, 300])
def test_masks_show_exactly_the_ancestors(longest, window, draw_mix):
    for seed in range(4):
        requests = [replace(request, logits=True, no_grad=True) for request in draw_mix(seed, 10, longest)]
        (group,) = Planner(ModelShape(8, 1, 300, 4), tp=4).plan(requests).groups
        tree, expected = Tree(group, torch.device("cpu")), ancestors(group, window)
        dense = torch.zeros_like(expected)
        for own, block in zip(dense.split(DENSE_BLOCK_TOKENS), tree.dense_blocks(window), strict=True):
            own[:, block.keys] = block.mask
        assert torch.equal(dense, expected)

        mask, rows = tree.block_mask(window), torch.arange(tree.padded_length)
        partial = expand(mask.kv_num_blocks, mask.kv_indices)
        full = expand(mask.full_kv_num_blocks, mask.full_kv_indices)
        visible = full | (partial & mask.mask_mod(0, 0, rows[:, None], rows))
        assert not (partial & full).any()
        assert torch.equal(visible[: tree.length, : tree.length], expected)
        assert not visible[: tree.length, tree.length :].any()
        assert visible.diagonal().all()
