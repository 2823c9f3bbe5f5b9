"""`art` pricing. Every observation is kept, and a profile is their field-by-field maximum."""

from collections.abc import Sequence
from typing import NamedTuple

from .accounting import Account, Model, Row, account

TRUST_GROWTH = 8
SAFETY_FACTOR = 1.10


class Price(NamedTuple):
    required_bytes: int
    retained_bytes: int
    trusted: bool


class Profile(NamedTuple):
    rate: float
    tokens: int
    ratio: float
    kept_rate: float | None
    fraction: float | None


def _key(plan: Account) -> tuple[list[bool], frozenset[str]]:
    return sorted(group.grad_enabled for group in plan.groups), plan.kinds


class ArtPricing:
    def __init__(self, model: Model) -> None:
        self.model = model
        self._observations: list[tuple[Account, int, int | None]] = []

    def observe(self, rows: Sequence[Row], peak_bytes: int, retained_bytes: int | None = None) -> None:
        plan = account(self.model, rows)
        if plan.packed_tokens:
            self._observations.append((plan, peak_bytes, retained_bytes))

    def profile(self, rows: Sequence[Row]) -> Profile | None:
        key = _key(account(self.model, rows))
        seen = [(plan, peak, kept) for plan, peak, kept in self._observations if _key(plan) == key]
        if not seen:
            return None
        with_kept = [(plan, peak, kept) for plan, peak, kept in seen if kept is not None]
        return Profile(
            rate=max(max(0, peak - p.output_bytes) / p.packed_tokens for p, peak, _ in seen),
            tokens=max(p.packed_tokens for p, _, _ in seen),
            ratio=max(max(1.0, p.active_tokens / p.packed_tokens) for p, _, _ in seen),
            kept_rate=max(
                (max(0, min(kept, peak) - p.output_bytes) / p.packed_tokens for p, peak, kept in with_kept),
                default=None,
            ),
            fraction=max((min(1.0, kept / max(1, peak)) for _, peak, kept in with_kept), default=None),
        )

    def price(self, rows: Sequence[Row]) -> Price:
        model, plan, profile = self.model, account(self.model, rows), self.profile(rows)
        packed, output = plan.packed_tokens, plan.output_bytes
        if packed == 0:
            return Price(0, 0, trusted=True)
        static = packed * model.hidden_size * model.dtype_bytes * min(16, model.num_layers // 4 + 4)
        if profile is None or packed > TRUST_GROWTH * profile.tokens:
            required = int((output + static) * SAFETY_FACTOR)
            return Price(required, required, trusted=False)
        sharing = plan.active_tokens / packed
        scale = max(1.0, sharing / profile.ratio)
        required = int((output + max(static, int(profile.rate * packed * scale))) * SAFETY_FACTOR)
        if profile.kept_rate is None or sharing > TRUST_GROWTH * profile.ratio:
            return Price(required, required, trusted=True)
        retained = int((output + profile.kept_rate * packed * scale) * SAFETY_FACTOR)
        return Price(required, min(required, retained), trusted=True)
