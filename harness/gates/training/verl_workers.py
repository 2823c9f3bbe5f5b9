"""The losses that verl's engines call on packed rows: `sft_loss`, `ppo_loss` and `value_loss`.

An input holds each token's own value. A model gives that value one place earlier, so its outputs are rolled.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from bystander.harness.gates.any_release import Settings, part, unsupported_if
from bystander.properties import Total

from .verl_loading import Batch
from .verl_losses import ACTOR, counts

MODULE = "verl.workers.utils.losses"
_TERMS = {"entropy_coeff": 0.1, "use_kl_loss": True, "kl_loss_type": "low_var_kl", "kl_loss_coef": 0.1}
_LOSS_SCALE_FACTOR = 256  # Set, as verl advises, so that no mode divides by the width.
_PADDING_ROW_TOKENS, _FILLER = 2, -0.5  # A prompt and a response of one token each, with any values.


def _with_padding_rows(values: Tensor, lengths: Tensor, filler: float) -> Tensor:
    """An idle row has no tokens here. verl's padding row has a few, of which none is scored."""
    padding_row = values.new_full((_PADDING_ROW_TOKENS,), filler)
    return torch.cat([row if len(row) else padding_row for row in values.split(lengths.tolist())])


def _response(scored: Tensor) -> Tensor:
    """A row's tokens from its first scored one on, a tool's answers among them. A padding row's last."""
    response = scored.cumsum(0) > 0
    response[-1] = True
    return response


def _nested(values: Tensor, lengths: Tensor) -> Tensor:
    return torch.nested.nested_tensor_from_jagged(
        values, torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])
    )


def _micro_batches(
    loss_mask: Tensor, lengths: Tensor, size: int, total: Total, inputs: dict[str, Tensor]
) -> list[Batch]:
    """As `forward_backward_batch` does: count the scored tokens of all ranks, and cut."""
    inputs = {name: _with_padding_rows(values, lengths, _FILLER) for name, values in inputs.items()}
    loss_mask = _with_padding_rows(loss_mask, lengths, False)
    lengths = lengths.masked_fill(lengths == 0, _PADDING_ROW_TOKENS)
    tokens = loss_mask.sum()
    dist.all_reduce(tokens)
    whole = {**counts(len(lengths), total), "batch_num_tokens": int(tokens)}
    sizes = [int(each.sum()) for each in lengths.split(size)]
    pieces = {name: values.split(sizes) for name, values in {**inputs, "scored": loss_mask}.items()}
    return [
        Batch(whole, lengths=each, **{name: values[index] for name, values in pieces.items()})
        for index, each in enumerate(lengths.split(size))
    ]


def _with_responses(batch: Batch, *names: str) -> Batch:
    """The v1 trainer's fields: nested prompts and responses, and `names` cut down to the responses."""
    part(f"{MODULE}:no_padding_2_padding")  # Before it, no trainer sent nested responses.
    rows = [_response(row) for row in batch["scored"].split(batch["lengths"].tolist())]
    response, responses = torch.cat(rows), torch.stack([row.sum() for row in rows])
    padded = {
        name: pad_sequence(list(batch[name][response].split(responses.tolist())), batch_first=True)
        for name in (*names, "scored")
    }
    return Batch(
        batch | padded,
        prompts=_nested(response[~response], batch["lengths"] - responses),
        responses=_nested(response[response], responses),
        response_mask=padded["scored"].long(),
    )


def sft_loss(
    log_probs: Tensor, loss_mask: Tensor, lengths: Tensor, micro_batch_size: int, total: Total
) -> Any:
    losses = []
    for batch in _micro_batches(loss_mask, lengths, micro_batch_size, total, {"log_probs": log_probs}):
        output = {"log_probs": _nested(batch["log_probs"].roll(-1), batch["lengths"])}
        batch["loss_mask"] = _nested(batch["scored"].long(), batch["lengths"])
        losses.append(part(f"{MODULE}:sft_loss")(None, output, batch)[0])
    return sum(losses)


def ppo_loss(
    mode: str, loss_mask: Tensor, lengths: Tensor, micro_batch_size: int, total: Total, **inputs: Tensor
) -> Any:
    config = Settings(ACTOR | _TERMS, loss_agg_mode=mode, loss_scale_factor=_LOSS_SCALE_FACTOR)
    config["global_batch_info"] = {}
    losses = []
    for batch in _micro_batches(loss_mask, lengths, micro_batch_size, total, inputs):
        output = {name: batch[name].roll(-1) for name in ("log_probs", "entropy")}
        data = _with_responses(batch, "old_log_probs", "ref_log_prob", "advantages", "rollout_is_weights")
        with unsupported_if("Invalid loss_agg_mode", f"mode {mode}"):
            losses.append(part(f"{MODULE}:ppo_loss")(config, output, data)[0])
    return sum(losses)


def value_loss(
    mode: str, loss_mask: Tensor, lengths: Tensor, micro_batch_size: int, total: Total, **inputs: Tensor
) -> Any:
    config = Settings(cliprange_value=0.5, loss_agg_mode=mode, loss_scale_factor=_LOSS_SCALE_FACTOR)
    losses = []
    for batch in _micro_batches(loss_mask, lengths, micro_batch_size, total, inputs):
        output, data = {"values": batch["vpreds"].roll(-1)}, _with_responses(batch, "values", "returns")
        losses.append(part(f"{MODULE}:value_loss")(config, output, data)[0])
    return sum(losses)


def after_packing(
    loss: Callable[..., Any],
    mask: Tensor,
    loss_mask: Tensor,
    micro_batch_size: int,
    total: Total,
    **inputs: Tensor,
) -> Any:
    """One of the losses above, on padded rows."""
    packed = {name: values[mask] for name, values in {**inputs, "loss_mask": loss_mask}.items()}
    return loss(**packed, lengths=mask.sum(1), micro_batch_size=micro_batch_size, total=total)
