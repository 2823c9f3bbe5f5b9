"""Shows in plain Torch, with no code of bystander's, which outputs depend on how a batch is arranged."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from types import SimpleNamespace

import torch
import torch.nn.functional as F

from .arrangements import MAX_TOKENS, SCALARS
from .designs import Evidence, gap_in_margins
from .functions import GRADIENT

IDLE = None
# Each axis's length in each row. A design with groups has two rows in each.
LENGTHS = {
    "token": (5, 2, 3, 6, 4, 2, 3, 3),
    "target": (2, 4, 1, 3, 3, 1, 2, 5),
    "height": (2, 3, 1, 3, 2, 1, 2, 2),
    "width": (3, 1, 2, 2, 4, 1, 1, 3),
}
PAST_TOKENS = 1


@dataclass(frozen=True)
class Way:
    """To hand the rows over."""

    parts: tuple[tuple[int | None, ...], ...] = ((0, 1, 2),)
    """The groups in each batch. Without groups, each row is one."""
    on_ranks: bool = False
    micro_batch_groups: int | None = None
    groups_reversed: bool = False
    """Whether the rows inside each group are."""
    padded_axis: int | None = None
    """The axis that gets more padding: 0 for that of `x`, and -1 for the last one."""
    redrawn: str | None = None
    """What gets other values: "filler", "neighbours", "future" or "context"."""


@dataclass(frozen=True)
class Witness:
    """Both ways must give the same outputs, if the design has this law and these features."""

    law: str
    other: Way
    plain: Way = Way()
    needs: tuple[str, ...] = ()


FOUR = Way(((0, 1, 2, 3),))
ONE_BY_ONE = Way(((0,), (1,), (2,)))
WITNESSES = [
    Witness("values-inert", Way(redrawn="filler")),
    Witness("padding-inert", Way(padded_axis=0)),
    Witness("padding-inert", Way(padded_axis=-1), needs=("axes",)),
    Witness("idle-row-inert", Way(((IDLE, 0, 1, IDLE, 2),))),
    Witness("row-order-free", Way(((2, 0, 1),), groups_reversed=True)),
    Witness("row-alone", Way(), plain=ONE_BY_ONE),
    Witness("split-adds-up", ONE_BY_ONE),
    Witness("neighbours-inert", Way(redrawn="neighbours")),
    Witness("future-inert", Way(redrawn="future")),
    Witness("context-unscored", Way(redrawn="context")),
    Witness("micro-batch-size-free", Way(micro_batch_groups=1)),
    Witness("micro-batch-size-free", Way(micro_batch_groups=2), needs=("uneven parts",)),
    Witness("ranks-agree", replace(ONE_BY_ONE, on_ranks=True)),
    Witness("ranks-agree", Way(((0, 1), (2, 3)), on_ranks=True), plain=FOUR),
    Witness("ranks-agree", Way(((0,), (1, 2)), on_ranks=True), needs=("uneven parts",)),
    Witness("idle-part-inert", Way(((0, 1, 2), (IDLE,) * 3))),
    Witness("idle-part-inert", Way(((IDLE,) * 3, (0, 1, 2)), on_ranks=True), needs=("ranks",)),
    Witness(
        "idle-part-inert",
        Way(((0, IDLE, 1, 2),), micro_batch_groups=1),
        plain=Way(micro_batch_groups=1),
        needs=("micro-batches",),
    ),
]
# The forms of output that a law does not compare.
LEFT_OUT = {
    **dict.fromkeys(["split-adds-up", "ranks-agree", "idle-part-inert"], ("metric",)),
    **dict.fromkeys(["row-alone", "neighbours-inert"], SCALARS),
    "future-inert": (*SCALARS, "row", "ragged", "other axes"),
}


class ThreadsAsRanks:
    """Stands in for `torch.distributed`, since real processes would take seconds for each design."""

    def __init__(self, size):
        self._size, self._own, self._values = size, threading.local(), [None] * size
        self._barrier = threading.Barrier(size)

    def get_world_size(self):
        return self._size

    def get_rank(self):
        return self._own.rank

    def all_reduce(self, tensor):
        self._values[self.get_rank()] = tensor.clone()
        self._barrier.wait()
        tensor.copy_(sum(self._values))
        self._barrier.wait()

    def run(self, function, arguments):
        def call(rank):
            self._own.rank = rank
            try:
                return function(**arguments[rank])
            except (ValueError, RuntimeError):
                self._barrier.abort()
                raise

        if self._size == 1:
            return [call(0)]
        with ThreadPoolExecutor(self._size) as threads:
            return list(threads.map(call, range(self._size)))


def measure(design):
    module, evidence = design.load(), Evidence()
    try:
        _run(design, module, "", Way(), seed=0, lengths=LENGTHS | {"token": (MAX_TOKENS,) * 8})
    except ValueError:
        evidence.refused += 1
    for witness in WITNESSES:
        law = f"masked.{witness.law}"
        if law not in design.laws() or not set(witness.needs) <= design.features():
            continue
        gaps = _gaps(design, module, witness, seed=0)
        evidence.add(gaps, {})
        # A leak is confirmed only under the law that it must break, and only if other values show it too.
        spoilt = [design.broken_output(leak) for leak in design.leaks if law in design.broken_laws(leak)]
        if spoilt:
            draws = [gaps, *(_gaps(design, module, witness, seed) for seed in (1, 2))]
            evidence.add(*({name: draw.get(name, 0.0) for name in spoilt} for draw in draws))
    return evidence


def _gaps(design, module, witness, seed):
    try:
        plain, other = (
            _run(design, module, witness.law, way, seed) for way in (witness.plain, witness.other)
        )
    except RuntimeError:
        return {design.ROOT: float("inf")}
    unit, precision = design.gain * design.floor, torch.finfo(torch.float32).eps
    return {name: gap_in_margins(plain[name], other[name], precision=precision, unit=unit) for name in plain}


def _run(design, module, law, way, seed, lengths=LENGTHS):
    """The outputs that the law compares, and their gradient, each as one tensor in the order of the rows."""
    values = _values(design, way, seed, lengths)
    batches = [_batch(design, way, groups, values, lengths) for groups in way.parts]
    results = []
    for together in [batches] if way.on_ranks else [[batch] for batch in batches]:
        module.dist = ThreadsAsRanks(len(together))
        results += module.dist.run(module.forward, [batch.arguments for batch in together])

    outputs = {}
    for head in design.heads:
        path = design.path(head.name)
        parts = [eval(path, {design.ROOT: result}) for result in results]
        if head.form in LEFT_OUT.get(law, ()):
            continue
        if head.form in SCALARS:
            outputs[path] = _whole_scalar(parts, design.ranks if way.on_ranks else "sum")
            continue
        rows = {}
        for batch, part in zip(batches, parts, strict=True):
            rows |= dict(zip(batch.rows, _each_row(design, head.form, batch, part), strict=True))
        first = _group_size(design) if law == "neighbours-inert" else 0
        end = PAST_TOKENS if law == "future-inert" else None
        outputs[path] = torch.cat([rows[row][:end] for row in sorted(rows.keys() - {IDLE})[first:]])
    sums = [(own * torch.arange(len(own)).cos()).sum() for own in outputs.values() if own.requires_grad]
    if design.grad and sums:
        (outputs[GRADIENT],) = torch.autograd.grad(sum(sums), values["x"])
    return outputs


def _whole_scalar(parts, ranks):
    """Three times over, so that each of three ranks that should have the same one is compared."""
    if ranks == "same":
        return torch.stack([parts[rank % len(parts)] for rank in range(3)])
    return (sum(parts) / (len(parts) if ranks == "mean" else 1)).expand(3)


def _each_row(design, form, batch, output):
    if form in ("row", "ragged"):
        return [own.flatten() for own in output]
    mask = batch.mask if form == "token" else batch.y_mask
    active = output if design.layout == "packed" else output[mask]
    return active.split(mask.flatten(1).sum(1).tolist())


def _group_size(design):
    return design.groups[0] if design.groups else 1


def _prompt_tokens(lengths):
    return lengths // 2


def _values(design, way, seed, lengths):
    """For each input and for the filler, more than enough numbers for each row."""
    generator = torch.Generator().manual_seed(seed)

    def draw():
        return torch.rand(8, 2 * MAX_TOKENS, generator=generator, dtype=torch.float64) * 4 - 2

    values, others = {name: draw() for name in ("x", "y", "rewards", "filler")}, draw()
    rows, tokens = torch.arange(8)[:, None], torch.arange(others.shape[1])
    changes = {
        "filler": (["filler"], rows >= 0),
        "neighbours": (["x", "y", "rewards"], rows < _group_size(design)),
        "future": (["x"], tokens >= PAST_TOKENS),
        "context": (["x"], tokens < _prompt_tokens(torch.tensor(lengths["token"]))[:, None]),
    }
    names, places = changes.get(way.redrawn, ([], None))
    values |= {name: torch.where(places, others, values[name]) for name in names}
    values["x"].requires_grad_()
    return values


def _batch(design, way, groups, values, lengths):
    size, axes = _group_size(design), ("token", *design.other_axes)
    within = range(size)[::-1] if way.groups_reversed else range(size)
    rows = [IDLE if group is IDLE else group * size + index for group in groups for index in within]

    def along(axis):
        own = torch.tensor([0 if row is IDLE else lengths[axis][row] for row in rows])
        padding = 3 if way.padded_axis is not None and axis == axes[way.padded_axis] else 0
        mask = torch.arange(max(own.max(), 1) + padding) < own[:, None]
        mask = mask.flip(1) if design.layout == "left" else mask
        return {"mask": mask, "lengths": own, "cu_seqlens": F.pad(own.cumsum(0), (1, 0)).int()}

    def laid_out(tensor, mask):
        return tensor[mask] if design.layout == "packed" else tensor

    def filled(name, mask):
        own = [values[name][row or 0, : line.sum()] for row, line in zip(rows, mask, strict=True)]
        filler = values["filler"].flatten()[: mask.numel()].view(mask.shape)
        return laid_out(filler.masked_scatter(mask, torch.cat(own)), mask)

    given = along("token")
    mask, y_mask = given["mask"], None
    rewards = [values["filler"][0, 0] if row is IDLE else values["rewards"][row, 0] for row in rows]
    positions = (mask.cumsum(1) - 1).clamp(min=0)
    given |= {
        "x": filled("x", mask),
        "position_ids": laid_out(positions, mask),
        "loss_mask": laid_out(mask & (positions >= _prompt_tokens(given["lengths"])[:, None]), mask),
        "rewards": torch.stack(rewards),
        "group_size": size,
        "micro_batch_size": size * (way.micro_batch_groups or len(groups)),
        "total": SimpleNamespace(rows=size * sum(group is not IDLE for part in way.parts for group in part)),
    }
    for axis in design.other_axes:
        given |= {f"{axis}_{name}": value for name, value in along(axis).items()}
        own = given[f"{axis}_mask"]
        y_mask = own if y_mask is None else y_mask[:, :, None] & own[:, None, :]
    if design.other_axes:
        given["y"] = filled("y", y_mask)
    arguments = {name: given[name] for name in design.arguments}
    return SimpleNamespace(rows=rows, mask=mask, y_mask=y_mask, arguments=arguments)
