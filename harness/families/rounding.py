"""Watches torch's operators: to round them in another way, or to see which of them draw random numbers."""

import re
from collections.abc import Iterable, Sequence
from random import Random
from typing import Any

import torch
from torch._ops import HigherOrderOperator

from ...properties.trace import trace
from .operators import Watcher, tensors_in, unit_of

# These only choose or move values. Were their results moved, a row's maximum would equal none of its values.
_EXACT = {
    *("abs", "neg", "sign", "relu", "clamp", "clamp_min", "clamp_max", "hardtanh", "nan_to_num"),
    *("maximum", "minimum", "max", "min", "amax", "amin", "aminmax", "cummax", "cummin"),
    *("sort", "topk", "kthvalue", "median", "nanmedian", "mode", "unique", "_unique2"),
    *("max_pool1d", "max_pool2d", "max_pool2d_with_indices"),
    *("where", "masked_fill", "masked_scatter", "masked_select", "embedding", "gather", "scatter"),
    *("index", "index_put", "index_select", "index_copy", "index_fill", "take", "take_along_dim"),
    *("cat", "stack", "clone", "contiguous", "reshape", "flatten", "flip", "roll", "tril", "triu"),
    *("repeat", "repeat_interleave", "pad", "constant_pad_nd", "_unsafe_view", "set", "resize"),
    *("fill", "full", "full_like", "new_full", "scalar_tensor", "lift_fresh", "lift_fresh_copy"),
    *("slice_backward", "select_backward", "slice_scatter", "select_scatter"),
}
# These add many terms up inside, so their error follows the terms' size, and not the result's.
_SUMMING = re.compile(r"mm$|mv$|dot$|conv|linear|lstm|gru|rnn|attention|sum$|mean$|embedding_bag")
_CASTS = frozenset({"_to_copy", "to", "copy"})
# A whole number that is this many units or more may have been rounded to be whole.
_WHOLE_BY_CHANCE = 1 / 16
_BITS = {2: torch.int16, 4: torch.int32, 8: torch.int64}
_HALF_PRECISION = "not compared: gaps of a few percent, which half precision may explain"


def _memory(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


class OtherRounding(Watcher):
    """Moves each operator's float output by up to one unit of its own dtype.

    With `masks`, what follows from them and from constants alone is left as it is, except in a sum. To round
    a length in another way is a real fault, and must not pass for noise.
    """

    supports_higher_order_operators = True

    def __init__(self, seed: int, masks: Iterable[torch.Tensor] | None = None) -> None:
        super().__init__()
        self._multiplier = Random(seed).getrandbits(63) | 1
        self._from_the_mask = None if masks is None else set(map(_memory, masks))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if isinstance(func, HigherOrderOperator):  # Such as flex attention. It is one sum of many terms.
            result = func(*self._with_moved_terms(args), **kwargs or {})
            for output in filter(unit_of, tensors_in([result])):
                self._move(output, unit_of(output))
            return result
        if "c10d" in func.namespace:  # A collective may still be writing its output.
            return func(*args, **kwargs or {})
        name = func.overloadpacket.__name__.rstrip("_")
        operands = list(tensors_in([args, *(kwargs or {}).values()]))
        sums = _SUMMING.search(name) and not func._schema.is_mutable
        result = func(*self._with_moved_terms(args) if sums else args, **kwargs or {})
        is_structure = self._follow_the_mask(func, name, operands, list(tensors_in([result]))) and not sums
        if is_structure or name in _EXACT or "empty" in name or torch.Tag.inplace_view in func.tags:
            return result
        for output in tensors_in([result]):
            is_a_view = not func._schema.is_mutable and _memory(output) in map(_memory, operands)
            if not is_a_view and (unit := unit_of(output)):
                if name not in _CASTS:
                    self._move(output, unit)
                elif operands[-1].dtype != output.dtype:
                    self._move(output, max(unit, unit_of(operands[-1])))
        return result

    def _with_moved_terms(self, args: Sequence[Any]) -> list[Any]:
        """One factor of each term is enough. So the largest of several, often a model's weight, is spared."""
        floats = [each for each in args if isinstance(each, torch.Tensor) and unit_of(each)]
        spared = max(floats, key=torch.numel) if len(set(map(id, floats))) > 1 else None
        copies = {id(each): each.clone() for each in floats if each is not spared}
        for copy in copies.values():
            self._move(copy, unit_of(copy))
        return [copies.get(id(each), each) for each in args]

    def _follow_the_mask(
        self, func: Any, name: str, operands: list[torch.Tensor], outputs: list[torch.Tensor]
    ) -> bool:
        if self._from_the_mask is None:
            return False
        # `lift_fresh` brings in `torch.tensor([...])`. What is `empty` may be filled by a kernel, unseen.
        is_structure = name == "lift_fresh" or self._from_the_mask.issuperset(map(_memory, operands))
        if "empty" in name or torch.Tag.nondeterministic_seeded in func.tags:
            is_structure = False
        if is_structure:
            self._from_the_mask.update(map(_memory, outputs))
        else:
            self._from_the_mask.difference_update(map(_memory, outputs))
        return is_structure

    def _move(self, output: torch.Tensor, unit: float) -> None:
        """Equal values move alike, as they round alike, or `clipped > unclipped` would be true at random.

        Whole numbers stay, since they are counts or flags more often than not. So do the largest, which mask
        attention and would overflow.
        """
        if output.element_size() == 2:
            trace.mark(_HALF_PRECISION)
        values = output.detach()
        hashes = values.abs().view(_BITS[values.element_size()]).long().mul_(self._multiplier)
        steps = hashes.bitwise_right_shift_(40).remainder_(3).sub_(1).to(values.dtype)
        steps.masked_fill_((values.frac() == 0) & (values.abs() < _WHOLE_BY_CHANCE / unit), 0)
        steps.masked_fill_(values.abs() > torch.finfo(values.dtype).max / 2, 0)
        values.mul_(steps.mul_(unit).add_(1))


def generator_state(device: str) -> bytes:
    generators = [torch.default_generator, *(torch.cuda.default_generators if device == "cuda" else ())]
    return b"".join(generator.get_state().numpy().tobytes() for generator in generators)


class RandomDraws(Watcher):
    """Lists the operators that move torch's own generator, each with the shapes that it gave."""

    def __init__(self, device: str) -> None:
        super().__init__()
        self._device = device
        self.draws: list[object] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.Tag.nondeterministic_seeded not in func.tags:
            return func(*args, **kwargs or {})
        before = generator_state(self._device)
        result = func(*args, **kwargs or {})
        if generator_state(self._device) != before:
            self.draws.append((str(func), [tuple(output.shape) for output in tensors_in([result])]))
        return result
