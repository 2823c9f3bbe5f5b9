"""Targets for a GPU: half precision, kernels with blocks, batch invariance and a real vocabulary."""

import torch
import triton
import triton.language as tl

from bystander.harness import Gate
from bystander.properties import PerToken

gate = Gate()


def declare(name, function, inputs, output, **options):
    gate.masked({"x": inputs}, output=output, kernels=True, name=name, **options)(function)


def attention(x, mask, *, masked=True):
    heads = x.unflatten(-1, (2, 64)).transpose(1, 2)
    keys = (mask | ~mask.any(1, keepdim=True))[:, None, None] if masked else None
    mixed = torch.nn.functional.scaled_dot_product_attention(heads, heads.flip(-1), heads, attn_mask=keys)
    return mixed.transpose(1, 2).flatten(2)


for dtype in (torch.bfloat16, torch.float16):
    vectors, name = PerToken(-1, 1, shape=(128,), dtype=dtype), str(dtype).removeprefix("torch.")
    declare(f"attention, {name}", attention, vectors, "token", grad="x", also="row-alone", max_tokens=1_100)
    declare(f"no key mask, {name}", lambda x, mask: attention(x, mask, masked=False), vectors, "token")


@triton.jit(do_not_specialize=["width"])
def _row_sums(p_x, p_mask, p_lengths, p_out, width, BLOCK: tl.constexpr, FAULT: tl.constexpr):
    row, total = tl.program_id(0), 0.0
    length = tl.load(p_lengths + row)
    for start in range(0, width, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        mask_columns = columns - start if FAULT == "first block's mask" else columns
        on = tl.load(p_mask + row * width + mask_columns, columns < width, 0) != 0
        if FAULT == "full block":
            on |= (columns == length) & (columns < width) & (length % BLOCK == 0) & (length > 0)
        total += tl.sum(tl.load(p_x + row * width + columns, on, 0))
    tl.store(p_out + row, total)


def row_sums(block, fault):
    def run(x, mask):
        out = x.new_empty(len(x))
        _row_sums[(len(x),)](x, mask, mask.sum(1), out, x.shape[1], block, fault)
        return out

    return run


for fault, blocks in {"first block's mask": (64, 128, 256, 1024), "full block": (32, 64)}.items():
    for block in blocks:
        declare(f"fault: {fault}, {block}", row_sums(block, fault), PerToken(), "row")
declare("row sums", row_sums(128, ""), PerToken(), "row", also="row-alone", bitwise=True)

COLUMNS = 1_024
WEIGHTS = torch.randn(COLUMNS, COLUMNS, generator=torch.Generator().manual_seed(0))


@triton.jit
def _product(p_x, p_weights, p_out, COLUMNS: tl.constexpr, BLOCK: tl.constexpr):
    token, o_outputs = tl.program_id(0), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros([BLOCK], tl.float32)
    for column in range(COLUMNS):
        total += tl.load(p_x + token * COLUMNS + column) * tl.load(p_weights + column * COLUMNS + o_outputs)
    tl.store(p_out + token * COLUMNS + o_outputs, total)


def product_in_a_fixed_order(x, mask):
    out = torch.empty_like(x)
    _product[(mask.numel(), COLUMNS // 256)](x, WEIGHTS.to(x.device), out, COLUMNS, 256)
    return out


PRODUCTS = {"a @ b": lambda x, mask: x @ WEIGHTS.to(x.device), "fixed order": product_in_a_fixed_order}
for name, function in PRODUCTS.items():
    declare(name, function, PerToken(shape=(COLUMNS,)), "token", also="row-alone", bitwise=True)
declare("a @ b, to rounding", PRODUCTS["a @ b"], PerToken(shape=(COLUMNS,)), "token", also="row-alone")


def mean_log_normaliser(tokens_masked):
    def run(x, mask):
        counted = mask | (torch.arange(mask.shape[1], device=mask.device) >= tokens_masked)
        return x.logsumexp(-1).masked_fill(~counted, 0).sum() / mask.sum()

    return run


for name, tokens_masked in {"vocabulary": 2_000, "vocabulary, leaking": 1_000}.items():
    logits = PerToken(shape=(151_936,))
    declare(name, mean_log_normaliser(tokens_masked), logits, "scalar", grad="x", max_tokens=1_024)
