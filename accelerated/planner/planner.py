"""The planner's public face."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal

from .accounting import Load, ModelShape, Request
from .admission import Admission, admit_call
from .checks import amount, budget, fields, whole
from .fitted import FittedPricing
from .intake import read_call
from .ordering import sort_rows
from .packing import Plan, build_plans
from .pricing import ArtPricing, Cost, Pricing, Profile
from .ranks import resolve_group, together
from .waves import Backlog, Wave

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup

STATE_FORMAT = 1
MAX_TP = 4096
# Not the experts: they change no measurement, and a state that was saved without them must still load.
_STORED_SHAPE = ("hidden_size", "num_layers", "vocab_size", "dtype_bytes", "recompute")

_PRICINGS: dict[str, Callable[[ModelShape], Pricing]] = {"fitted": FittedPricing, "art": ArtPricing}


class Planner:
    """Packs requests, estimates their peak memory, learns from observed peaks, and admits or refuses.

    group: the ranks with which `admit` and `waves` agree. None is the default group whenever
    torch.distributed is initialised, and "local" never communicates. One planner serves one thread.

        planner = Planner(ModelShape(896, 24, 151_936, 2))
        for wave in planner.waves(requests, available_bytes=8 * 2**30):
            for plan in wave.admission.plans:
                planner.observe(plan, peak_bytes=run(plan))
    """

    def __init__(
        self,
        shape: ModelShape,
        tp: int = 1,
        pricing: Literal["fitted", "art"] = "fitted",
        *,
        group: "ProcessGroup | Literal['local'] | None" = None,
    ) -> None:
        if not isinstance(shape, ModelShape):
            raise ValueError(f"shape must be a ModelShape, got {type(shape).__name__}")
        if not isinstance(pricing, str) or pricing not in _PRICINGS:
            raise ValueError(f"pricing must be 'fitted' or 'art', got {pricing!r}")
        if group not in (None, "local") and not hasattr(group, "allreduce"):
            raise ValueError(f"group must be a process group of this rank, None or 'local', got {group!r}")
        self.shape = shape
        self.tp = whole("tp", tp, least=1, most=MAX_TP)
        self.pricing = pricing
        self.group = group
        self._pricing = _PRICINGS[pricing](shape)

    def plan(self, requests: Iterable[Request]) -> Plan:
        """Pack the requests, whatever they cost."""
        call = read_call(requests, self.shape)
        run = sort_rows(call.rows, self.shape)
        return build_plans([run], call.inactive(), call.lengths, self.shape, self.tp)[0]

    def price(self, plan: Plan) -> Cost:
        return self._pricing.price(self._load(plan))

    def lower_bound(self, requests: Iterable[Request]) -> Cost:
        """The split search's cost for these requests as one chunk. It builds no tensors, and is exact."""
        run = sort_rows(read_call(requests, self.shape).rows, self.shape)
        return self._pricing.price(run.load(self.shape, self.tp))

    def observe(self, plan: Plan, peak_bytes: float, retained_bytes: float | None = None) -> None:
        """Learn a run's peak, backward included, and what its forward left alive, both above its start."""
        load = self._load(plan)
        peak = math.ceil(amount("peak_bytes", peak_bytes))
        retained = None if retained_bytes is None else math.ceil(amount("retained_bytes", retained_bytes))
        if load.packed_tokens > 0:
            self._pricing.observe(load, peak, retained)

    def profile(self, plan: Plan) -> Profile | None:
        """What `art` pricing has learned for plans like this one. Always None under `fitted`."""
        load = self._load(plan)
        return self._pricing.profile(load) if isinstance(self._pricing, ArtPricing) else None

    def admit(self, requests: Iterable[Request], available_bytes: float) -> Admission:
        """The first of 1, 2, 4, ... chunks that fits, or AdmissionError on every rank."""

        def decide() -> Admission:
            limit = budget(available_bytes)
            return admit_call(read_call(requests, self.shape), limit, self._pricing, self.shape, self.tp)

        return together(resolve_group(self.group), decide)[0]

    def waves(
        self, items: Iterable[Request | Sequence[Request]], available_bytes: float | Callable[[], float]
    ) -> Iterator[Wave]:
        """Consecutive micro-batches, each the widest that fits and is trusted when it is asked for.

        Each rank passes its own items, and gets empty waves from when they run out until all are done.
        """
        group = resolve_group(self.group)

        def read() -> Backlog:
            if not callable(available_bytes):
                budget(available_bytes)
            return Backlog(items, self.shape, self.tp)

        backlog, _ = together(group, read)

        def take() -> Wave:
            if not backlog:
                return backlog.take(0, self._pricing)
            limit = budget(available_bytes() if callable(available_bytes) else available_bytes)
            return backlog.take(limit, self._pricing)

        def generate() -> Iterator[Wave]:
            while True:
                wave, any_working = together(group, take, working=bool(backlog))
                if not any_working:
                    return
                yield wave

        return generate()

    def state_dict(self) -> dict[str, Any]:
        """What was learned, as JSON data."""
        return {"format": STATE_FORMAT, **self._identity(), "learned": self._pricing.dump()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Replace what was learned. State that is damaged or belongs to another set-up changes nothing."""
        try:
            if isinstance(state, dict) and state.get("format", STATE_FORMAT) != STATE_FORMAT:
                raise ValueError(f"it has format {state['format']!r}, and this version reads {STATE_FORMAT}")
            *_, learned = fields("it", state, ("format", *self._identity(), "learned"))
            for name, ours in self._identity().items():
                if state[name] != ours:
                    raise ValueError(f"it was learned with {name} {state[name]!r}, not {ours!r}")
            self._pricing.restore(learned)
        except ValueError as error:
            raise ValueError(f"cannot load the planner state: {error}") from None

    def _identity(self) -> dict[str, Any]:
        shape = {name: getattr(self.shape, name) for name in _STORED_SHAPE}
        if not self.shape.share_prefixes:  # A state that does not say was learned with sharing.
            shape["share_prefixes"] = False
        return {"pricing": self.pricing, "shape": shape, "tp": self.tp}

    def _load(self, plan: Plan) -> Load:
        if not isinstance(plan, Plan):
            raise ValueError(f"plan must be a Plan, got {type(plan).__name__}")
        if plan._topology != (self.shape, self.tp):
            raise ValueError("plan was made for another model shape or tp")
        return plan._load
