"""Calls a model on a padded or a packed batch, as a tokenizer, `generate` or a collator makes it."""

import linecache
import re
import sys
from contextlib import suppress
from functools import cache
from typing import Any

import torch
from torch import Tensor

from ...core.errors import Unsupported
from .model import FIRST_ID, LAST_ID, Model

_NEW_TOKENS = 2
# The last is the kernel that keeps packed rows apart in a Mamba layer.
_READS_BOUNDARIES = re.compile(r"\bseq_idx\b|\bcu_seq_?lens|\bcausal_conv1d_fn\b")


def right(model: Model, ids: Tensor, mask: Tensor) -> Tensor:
    if model.kind != "decoder":  # No token of a decoder sees the padding after it.
        _require_a_mask(model)
    return model.plain(ids, mask)


def right_with_a_target(
    model: Model, ids: Tensor, mask: Tensor, target: Tensor, target_mask: Tensor
) -> Tensor:
    decoded = {
        "decoder_input_ids": model.tokens(target, target_mask),
        "decoder_attention_mask": target_mask.long(),
    }
    return model.plain(ids, mask, **decoded)


@cache
def _frames(model: Model, tokens: int) -> int:
    """As many as a row of that length gives alone."""
    ids = torch.full((1, tokens), FIRST_ID)
    return model.plain(ids, ids > 0).shape[1]


def right_of_speech(model: Model, ids: Tensor, mask: Tensor) -> list[Tensor]:
    rows = zip(model.plain(ids, mask), mask.sum(1).tolist(), strict=True)
    return [row[: _frames(model, tokens)] for row, tokens in rows]


def _require_a_mask(model: Model) -> None:
    if not model.takes("attention_mask"):
        raise Unsupported("it takes no attention_mask")


def left(model: Model, ids: Tensor, mask: Tensor, position_ids: Tensor) -> Tensor:
    _require_a_mask(model)
    return model.plain(ids, mask, position_ids=position_ids)


def _packed(model: Model, ids: Tensor, position_ids: Tensor, **boundaries: object) -> Tensor:
    arguments = {"input_ids": model.tokens(ids)[None], "position_ids": position_ids[None], **boundaries}
    arguments |= model.mask_if_required(1, len(ids))
    return model(
        **arguments if model.takes_any_keyword else model.named(**arguments), **model.named(use_cache=False)
    )[0][0]


def _boundaries(cu_seqlens: Tensor) -> dict[str, object]:
    lengths = cu_seqlens.diff()
    seq_idx = torch.arange(len(lengths), device=lengths.device).repeat_interleave(lengths).int()
    both = {f"cu_seq_lens_{side}": cu_seqlens for side in "qk"}
    return {"seq_idx": seq_idx[None], **both, **{f"max_length_{side}": int(lengths.max()) for side in "qk"}}


@cache
def _keeps_two_rows_apart(model: Model) -> bool:
    cu_seqlens, positions = torch.tensor([0, 3, 6], dtype=torch.int32), torch.arange(6) % 3
    batches = FIRST_ID + torch.tensor([[0, 1, 2, 3, 4, 5], [6, 7, 8, 3, 4, 5]])
    one, other = (_packed(model, ids, positions, **_boundaries(cu_seqlens))[3:] for ids in batches)
    return torch.allclose(one, other, rtol=1e-4)


@cache
def _promises_packing(model: Model) -> bool:
    """Its code reads a row's boundaries, or it has the flash attention for which rows are packed."""
    config, module = model.config, model.module
    if model.kind == "encoder":
        return "flash" in (getattr(config, "_attn_implementation", None) or "")
    has_flash = any(getattr(module, f"_supports_flash_attn{end}", False) for end in ("", "_2"))
    if has_flash and model.takes("position_ids"):
        return True
    names = {type(each).__module__ for each in module.modules()}
    return any(_READS_BOUNDARIES.search(_source_of(name)) for name in names if not name.startswith("torch."))


def _source_of(module: str) -> str:
    file = getattr(sys.modules.get(module), "__file__", None)
    return "".join(linecache.getlines(file)) if file else ""


def packed(model: Model, ids: Tensor, position_ids: Tensor, cu_seqlens: Tensor) -> Tensor:
    if not _promises_packing(model) and not _keeps_two_rows_apart(model):
        raise Unsupported("it does not offer packing: its code reads no boundaries with this attention")
    return _packed(model, ids, position_ids, **_boundaries(cu_seqlens))


def packed_by_positions(model: Model, ids: Tensor, position_ids: Tensor) -> Tensor:
    with suppress(ValueError):  # It may refuse boundaries that it cannot keep.
        if not _keeps_two_rows_apart(model):
            raise Unsupported("rows mix even with all boundaries")
    return _packed(model, ids, position_ids)


class _Steering:
    """The last of `generate`'s logits processors. It keeps each step's scores, and chooses the next token.

    Greedy choices follow from the scores. But at a near tie rounding decides, and all later scores differ.
    """

    def __init__(self, tokens: Tensor) -> None:
        self._tokens = tokens
        self.scores: list[Tensor] = []

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        chosen = self._tokens[:, len(self.scores) % _NEW_TOKENS, None].to(scores.device)
        self.scores.append(scores.clone())
        return torch.full_like(scores, -torch.inf).scatter(1, chosen, 0.0)


def generate(model: Model, ids: Tensor, mask: Tensor) -> Any:
    if not hasattr(model.module, "generate"):
        raise Unsupported("it has no generate")
    _require_a_mask(model)
    own = (ids * mask).sum(1, keepdim=True) + torch.arange(_NEW_TOKENS, device=ids.device)
    steering = _Steering(model.tokens(FIRST_ID + own % (LAST_ID - FIRST_ID)))
    model.module.generate(
        **{name: each.to(model.like.device) for name, each in model.source(ids, mask).items()},
        max_new_tokens=_NEW_TOKENS,
        do_sample=False,
        num_beams=1,
        pad_token_id=model.pad_id,
        logits_processor=[steering],
    )
    if not steering.scores:
        raise Unsupported("its generate calls no logits processor")
    return model.compared(torch.stack(steering.scores, dim=1).to(model.like.dtype))
