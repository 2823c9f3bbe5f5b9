"""Tree attention, lent to a transformers model for packed calls only. Its other calls are untouched."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any

import torch
from torch.nn.attention.flex_attention import AuxRequest, flex_attention
from torch.nn.functional import pad, scaled_dot_product_attention

from .refusals import cannot_share, check_default_scale, check_keywords
from .tree import DENSE_BLOCK_TOKENS, Tree

# Both the name under which transformers finds `_attend`, and the keyword that carries a Pass down to it.
NAME = "bystander_tree"

_MIN_FLEX_HEAD_SIZE = 16
# One kernel for each head shape, grad mode and window. Past torch's default of 8, it would stop compiling.
_KERNEL_LIMIT = 64
# For 16-bit heads of size 64 on an H100, where torch's own take 14% longer. At size 128 they are as good.
_TUNED_TILES = {
    "fwd_BLOCK_M": 128,
    "fwd_BLOCK_N": 64,
    "bwd_BLOCK_M1": 64,
    "bwd_BLOCK_N1": 64,
    "bwd_BLOCK_M2": 64,
    "bwd_BLOCK_N2": 64,
    "num_stages": 3,
    "num_warps": 4,
}


class Pass:
    """One packed forward: its tree, and each attention layer that it reached, with the layer's window.

    Not a dataclass, because fully_shard copies those as it casts a layer's arguments.
    """

    def __init__(self, tree: Tree, flex: bool) -> None:
        self.tree = tree
        self.flex = flex
        self.layers: dict[torch.nn.Module, int | None] = {}
        self.displaced: list[str] = []
        self.dropped_by_root = False


def register() -> None:
    try:
        from transformers import AttentionInterface
    except ImportError as error:
        raise ImportError("PackedModel needs transformers: pip install 'bystander[transformers]'") from error
    # A compiled model breaks its graph here: a tree is built on the host, and differs for every call.
    AttentionInterface.register(NAME, _uncompiled_attend())


@cache
def _uncompiled_attend() -> Callable[..., Any]:
    return torch.compiler.disable(_attend)


@contextmanager
def selected(config: Any) -> Iterator[None]:
    """Select tree attention. For a name that it has no mask for, transformers also builds no mask."""
    before = config._attn_implementation_internal
    config._attn_implementation_internal = NAME
    try:
        yield
    finally:
        config._attn_implementation_internal = before


def handed_to(body: torch.nn.Module, this: Pass) -> AbstractContextManager[Any]:
    """Give the body the Pass if the root does not, as GPT-2's does not in transformers 5.0."""

    def hand_over(_body: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        this.dropped_by_root |= NAME not in kwargs
        return args, kwargs | {NAME: this}

    hook: Any = torch.compiler.disable(hand_over)
    return body.register_forward_pre_hook(hook, with_kwargs=True)


def follow_recomputation(layer: torch.nn.Module) -> None:
    """Select tree attention whenever the layer is given a Pass.

    Gradient checkpointing calls the layer again in the backward, long after `selected` has ended.
    """
    if _before_layer not in layer._forward_pre_hooks.values():
        layer.register_forward_pre_hook(_before_layer, with_kwargs=True)
        layer.register_forward_hook(_after_layer, with_kwargs=True, always_call=True)


def _before_layer(layer: Any, _args: Any, kwargs: dict[str, Any]) -> None:
    if NAME in kwargs:
        kwargs[NAME].displaced.append(layer.config._attn_implementation_internal)
        layer.config._attn_implementation_internal = NAME


def _after_layer(layer: Any, _args: Any, kwargs: dict[str, Any], _output: Any) -> None:
    if NAME in kwargs and kwargs[NAME].displaced:
        layer.config._attn_implementation_internal = kwargs[NAME].displaced.pop()


def _attend(
    layer: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: Any,
    *,
    dropout: float = 0.0,
    scaling: float | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    s_aux: torch.Tensor | None = None,
    **kwargs: Any,
) -> tuple[torch.Tensor, None]:
    """query: [1, heads, rows, size]; key, value: [1, fewer, rows, size]. Gives [1, rows, heads, size].

    s_aux: [heads], transformers' name for attention sinks.
    """
    name = type(layer).__name__
    if NAME not in kwargs:
        raise cannot_share(
            name, "it is not handed the model's keyword arguments, so it cannot be given a tree"
        )
    this: Pass = kwargs.pop(NAME)
    check_keywords(name, kwargs | {"attention_mask": attention_mask})
    if dropout:
        raise cannot_share(
            name, f"it has attention dropout {dropout}, unless you set it to 0 or call model.eval()"
        )
    if scaling is None:
        check_default_scale(name, layer)
    if s_aux is not None and s_aux.shape != (query.shape[1],):
        raise cannot_share(name, f"its sinks have the shape {tuple(s_aux.shape)}, and not one for each head")
    this.layers[layer] = sliding_window
    scale = query.shape[-1] ** -0.5 if scaling is None else scaling
    attend = _flex if this.flex else _dense
    # Under autocast, rotary embeddings leave the query and key wider than the value.
    output = attend(
        query.to(value.dtype), key.to(value.dtype), value, this.tree, sliding_window, scale, softcap, s_aux
    )
    return output.transpose(1, 2).contiguous(), None


def _dense(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    tree: Tree,
    window: int | None,
    scale: float,
    softcap: float | None,
    sinks: torch.Tensor | None,
) -> torch.Tensor:
    key, value = (part.repeat_interleave(query.shape[1] // part.shape[1], dim=1) for part in (key, value))
    blocks = zip(query.split(DENSE_BLOCK_TOKENS, dim=2), tree.dense_blocks(window), strict=True)
    outputs = [
        _masked(own, key[:, :, keys], value[:, :, keys], mask, scale, softcap, sinks)
        for own, (keys, mask) in blocks
    ]
    return torch.cat(outputs, dim=2)


def _masked(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    mask: torch.Tensor,
    scale: float,
    softcap: float | None,
    sinks: torch.Tensor | None,
) -> torch.Tensor:
    if softcap is None and sinks is None:
        return scaled_dot_product_attention(query, key, value, attn_mask=mask, scale=scale)
    scores = query @ key.mT * scale
    if softcap is not None:
        scores = softcap * torch.tanh(scores / softcap)
    scores = scores.masked_fill(~mask, -torch.inf)
    output = scores.softmax(dim=-1) @ value
    return output if sinks is None else _drained(output, scores.float().logsumexp(dim=-1), sinks)


def _drained(output: torch.Tensor, log_totals: torch.Tensor, sinks: torch.Tensor) -> torch.Tensor:
    """A sink is one more score in its head's softmax, with no value, so it only scales the output down.

    output: [1, heads, rows, size]. log_totals: [1, heads, rows], the logsumexp of the scores, in float32.
    """
    return output * torch.sigmoid(log_totals - sinks[:, None]).to(output.dtype)[..., None]


def _flex(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    tree: Tree,
    window: int | None,
    scale: float,
    softcap: float | None,
    sinks: torch.Tensor | None,
) -> torch.Tensor:
    def padded(part: torch.Tensor) -> torch.Tensor:
        """[padded rows, heads, size], which is the order in which the model's projections lie in memory."""
        by_row = part.squeeze(0).transpose(0, 1)
        if by_row.shape[-1] < _MIN_FLEX_HEAD_SIZE:
            by_row = pad(by_row, (0, _MIN_FLEX_HEAD_SIZE - by_row.shape[-1]))
        # The backward of `cat` is a view, where that of `pad` or of an assignment makes copies.
        whole = torch.cat([by_row, by_row.new_zeros(tree.padded_length - tree.length, *by_row.shape[1:])])
        torch._dynamo.mark_static(whole, [1, 2])
        return whole

    kernel = _kernel(scale, softcap, with_totals=sinks is not None, tuned=_has_tuned_tiles(query, value))
    # Lengths are symbolic, even one that happens to equal a head count; the scale and cap must be constants.
    dynamo: Any = torch._dynamo.config
    shapes: Any = torch.fx.experimental._config  # pyright: ignore[reportAttributeAccessIssue]
    with (
        dynamo.patch(recompile_limit=_KERNEL_LIMIT, specialize_float=True),
        shapes.patch(use_duck_shape=False),
    ):
        output, log_totals = kernel(padded(query), padded(key), padded(value), tree.block_mask(window))
    output = output[: tree.length, :, : value.shape[-1]].transpose(0, 1)[None]
    if sinks is None:
        return output
    return _drained(output, log_totals.flatten(0, 1)[None, :, : tree.length], sinks)


def _has_tuned_tiles(query: torch.Tensor, value: torch.Tensor) -> bool:
    return (
        query.is_cuda
        and query.element_size() == 2
        and query.shape[-1] == value.shape[-1] == 64
        and torch.cuda.get_device_capability(query.device) == (9, 0)
    )


@cache
def _kernel(scale: float, softcap: float | None, with_totals: bool, tuned: bool) -> Callable[..., Any]:
    """Takes and gives [rows, heads, size]. If asked, it also gives the logsumexp of each row's scores.

    Each key head is a batch entry, and is repeated with a stride of 0 for the query heads that share it.
    Flex attention's own grouping gives one program a key block's gradient for all those heads. Every
    completion sees the prompt's keys, so those few programs would run on long after the rest.
    """

    def capped(score: torch.Tensor, *_place: torch.Tensor) -> torch.Tensor:
        return softcap * torch.tanh(score / softcap)  # pyright: ignore[reportOptionalOperand, reportOperatorIssue]

    def attend(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: Any) -> Any:
        key_heads, sharers = key.shape[1], query.shape[1] // key.shape[1]

        def batched(part: torch.Tensor) -> torch.Tensor:
            """[key heads, sharers, rows, size]"""
            return part.unflatten(1, (key_heads, -1)).permute(1, 2, 0, 3).expand(-1, sharers, -1, -1)

        score_mod = None if softcap is None else capped
        # Lengths are whole blocks, which the compiler cannot tell from a symbol.
        options: Any = {"IS_DIVISIBLE": True, **(_TUNED_TILES if tuned else {})}
        arguments = batched(query), batched(key), batched(value), score_mod, mask, scale
        wanted = AuxRequest(lse=with_totals)
        output, extras = flex_attention(*arguments, kernel_options=options, return_aux=wanted)
        # Back in rows here, because the gradient of a compiled result is first copied to be contiguous.
        return output.permute(2, 0, 1, 3).flatten(1, 2), extras.lse

    # Uncompiled flex attention is quadratic in memory; `fullgraph` makes falling back to it an error.
    return torch.compile(attend, dynamic=True, fullgraph=True)
