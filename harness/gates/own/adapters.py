"""bystander's own arena and planner, behind the two protocols. `code` is a copy of `accelerated`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, TypeVar

from bystander.harness.tensors import TensorArena, grad_mode, kernel_features, placement, request_fields
from bystander.properties import Admission, Built, Full, PhraseList, Plan, Refused, Setup, Wave
from bystander.reference import Group, Price, Profile, Row

from .thread_ranks import on_threads

T = TypeVar("T")


class _Arena(TensorArena):
    def __init__(self, arena: Any, device: str, full: type[Exception]) -> None:
        super().__init__(arena, device)
        self._full = full

    @contextmanager
    def _growing(self) -> Iterator[None]:
        try:
            yield
        except self._full as error:
            raise Full(str(error)) from error

    def add(self, tree: Any, alpha: Any) -> int:
        with self._growing():
            return super().add(tree, alpha)

    def reserve(self, models: int, states: int, arcs: int) -> None:
        with self._growing():
            super().reserve(models, states, arcs)


@lru_cache(maxsize=64)
def _built(code: Any, phrases: PhraseList, vocab_size: int) -> Built:
    """Small lists come up again and again, and a tree may be added to any number of arenas."""
    tree = code.BoostingTree.from_token_ids(phrases.phrases, vocab_size, **phrases.options())
    return Built(tree, tree.num_states, tree.num_arcs)


class OurArena:
    scorings = ("exact", "nemo")

    def __init__(self, code: Any, backend: str, device: str) -> None:
        self._device = device
        self._use_triton = backend != "torch"
        self._code = code
        storage = {"layout", "addresses", "compact", "reserve", "state-dict", "limit", "finite-alpha"}
        self.features = (
            kernel_features(backend) | storage | {"fused", "texts", "alphas", "eos", "narrow-ints"}
        )
        if self._use_triton and self.new_arena(1, list, None).arena.backend != "triton":
            raise RuntimeError(f"the arena would not run its kernels on the {backend} backend")

    def comparable(self, phrases: PhraseList) -> PhraseList:
        return phrases

    def build(self, phrases: PhraseList, vocab_size: int) -> Built:
        return _built(self._code, phrases, vocab_size)

    def new_arena(self, vocab_size: int, on_move: Callable[[], object], headroom_bytes: int | None) -> _Arena:
        make = self._code.BiasingArena
        max_bytes = None if headroom_bytes is None else make(vocab_size).nbytes + headroom_bytes
        placed = False
        arena = make(vocab_size, lambda: placed and on_move(), self._use_triton, max_bytes=max_bytes)
        arena.to(self._device)
        placed = True
        return _Arena(arena, self._device, self._code.ArenaFullError)


class _Planner:
    def __init__(self, code: Any, setup: Setup, pricing: str, group: Any) -> None:
        model = setup.model
        shape = code.ModelShape(model.hidden_size, model.num_layers, model.vocab_size, model.dtype_bytes)
        self._planner = code.Planner(shape, tp=model.tp, pricing=pricing, group=group)
        self._code = code
        self._setup = setup

    def _requests(self, rows: Sequence[Row]) -> list[Any]:
        return [
            self._code.Request(**request_fields(row, self._setup), checkpoint=row.checkpoint) for row in rows
        ]

    def _plan(self, rows: Sequence[Row]) -> Any:
        with grad_mode(self._setup):
            return self._planner.plan(self._requests(rows))

    def _prices(self, plans: Sequence[Any]) -> list[Price]:
        return [_price(self._planner.price(plan)) for plan in plans]

    @contextmanager
    def _deciding(self) -> Iterator[None]:
        try:
            with grad_mode(self._setup):
                yield
        except self._code.AdmissionError as error:
            raise Refused(error.required_bytes, error.available_bytes, error.logical_tokens) from error

    def plan(self, rows: Sequence[Row]) -> Plan:
        plan = self._plan(rows)
        groups = (
            Group(g.checkpoint, g.grad_enabled, g.request_indices, g.packed_tokens) for g in plan.groups
        )
        placements = {
            index: placement(at, g.tokens, g.positions, g.parents)
            for g in plan.groups
            for index, at in zip(g.request_indices, g.rows, strict=True)
        }
        counts = (plan.packed_tokens, plan.active_tokens, plan.logical_tokens, plan.output_bytes)
        return Plan(frozenset(groups), *counts, placements=placements)

    def price(self, rows: Sequence[Row]) -> Price:
        return self._prices([self._plan(rows)])[0]

    def lower_bound(self, rows: Sequence[Row]) -> Price:
        with grad_mode(self._setup):
            return _price(self._planner.lower_bound(self._requests(rows)))

    def observe(self, rows: Sequence[Row], peak_bytes: int, retained_bytes: int | None) -> None:
        self._planner.observe(self._plan(rows), peak_bytes, retained_bytes)

    def learned(self) -> object:
        return self._planner.state_dict()

    def profile(self, rows: Sequence[Row]) -> Profile | None:
        found = self._planner.profile(self._plan(rows))
        return None if found is None else Profile(*(getattr(found, name) for name in Profile._fields))

    def admit(self, rows: Sequence[Row], available_bytes: int) -> Admission:
        with self._deciding():
            admission = self._planner.admit(self._requests(rows), available_bytes)
        return Admission(admission.chunks, self._prices(admission.plans), admission.required_bytes)

    def waves(self, items: Sequence[Sequence[Row]], available_bytes: int) -> Iterator[Wave]:
        with self._deciding():
            for wave in self._planner.waves([self._requests(item) for item in items], available_bytes):
                yield Wave(
                    wave.indices, self._prices(wave.admission.plans), wave.required_bytes, wave.logical_tokens
                )


def _price(cost: Any) -> Price:
    return Price(cost.required_bytes, cost.retained_bytes, cost.trusted)


class OurPlanner:
    def __init__(self, code: Any, backend: str) -> None:
        self._code = code
        self._pricing = backend
        features = {"waves": True, "ranks": True, "lower-bound": True, "art-pricing": backend == "art"}
        features |= {"widest-waves": True, "tight-pricing": backend == "fitted"}
        features["sampling"] = hasattr(self._code.Request, "entropy")
        self.features = frozenset(name for name, present in features.items() if present)

    def new_planner(self, setup: Setup, group: Any = None) -> _Planner:
        return _Planner(self._code, setup, self._pricing, group)

    def on_ranks(self, setups: Sequence[Setup], work: Callable[[int, Any], T]) -> list[T]:
        return on_threads(
            len(setups), lambda group: work(group.rank(), self.new_planner(setups[group.rank()], group))
        )
