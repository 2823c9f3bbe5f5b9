"""What a pricing must offer, and the `art` pricing: the rule of ART 0.5.20, blind to inactive requests."""

from dataclasses import astuple, dataclass
from typing import Any, Protocol

from .accounting import Load, ModelShape
from .checks import amount, fields, listed, whole

SAFETY_FACTOR = 1.10
TRUST_GROWTH = 8


@dataclass(frozen=True)
class Cost:
    """The estimated peak, the part still held after the forward, and whether measurements back them."""

    required_bytes: int
    retained_bytes: int
    trusted: bool


FREE = Cost(0, 0, True)


class Pricing(Protocol):
    def price(self, load: Load) -> Cost: ...

    def observe(self, load: Load, peak_bytes: int, retained_bytes: int | None) -> None: ...

    def rules_out(self, load: Load, available_bytes: float) -> bool:
        """True only if neither this load nor any that contains it both fits and is trusted."""
        ...

    def dump(self) -> Any:
        """What was learned, as JSON data."""
        ...

    def restore(self, learned: Any) -> None:
        """Replace what was learned, or raise ValueError and change nothing."""
        ...


@dataclass(frozen=True)
class Profile:
    """The maxima seen for one signature. The last two are None until retained bytes are observed."""

    rate: float
    tokens: int
    ratio: float
    kept_rate: float | None
    fraction: float | None


Signature = tuple[tuple[int, int], tuple[str, ...]]
_PROFILE_KEYS = ("groups", "kinds", "rate", "tokens", "ratio", "kept_rate", "fraction")


def _signature(load: Load) -> Signature:
    return load.group_counts, tuple(sorted(outputs.kind() for outputs in load.outputs))


class ArtPricing:
    """The order of every product below is part of the rule: results must match ART's to the byte."""

    def __init__(self, shape: ModelShape) -> None:
        depth_factor = min(max(shape.num_layers // 4 + 4, 4), 16)
        self._static_rate = shape.hidden_size * shape.dtype_bytes * depth_factor
        self._profiles: dict[Signature, Profile] = {}

    def profile(self, load: Load) -> Profile | None:
        return self._profiles.get(_signature(load))

    def price(self, load: Load) -> Cost:
        packed = load.packed_tokens
        if packed == 0:
            return FREE
        static = packed * self._static_rate
        profile = self.profile(load)
        if profile is None or packed > TRUST_GROWTH * profile.tokens:
            required = int((load.output_bytes + static) * SAFETY_FACTOR)
            return Cost(required, required, False)
        sharing = load.active_tokens / packed
        scale = max(1.0, sharing / profile.ratio)
        compute = max(static, int(profile.rate * packed * scale))
        required = int((load.output_bytes + compute) * SAFETY_FACTOR)
        if profile.kept_rate is None or sharing > TRUST_GROWTH * profile.ratio:
            return Cost(required, required, True)
        retained = int((load.output_bytes + profile.kept_rate * packed * scale) * SAFETY_FACTOR)
        return Cost(required, min(required, retained), True)

    def observe(self, load: Load, peak_bytes: int, retained_bytes: int | None) -> None:
        packed = load.packed_tokens
        old = self.profile(load) or Profile(0.0, 0, 1.0, None, None)
        kept_rate, fraction = old.kept_rate, old.fraction
        if retained_bytes is not None:
            kept_compute = max(0, min(retained_bytes, peak_bytes) - load.output_bytes)
            kept_rate = max(kept_rate or 0.0, kept_compute / packed)
            fraction = max(fraction or 0.0, min(1.0, retained_bytes / max(1, peak_bytes)))
        self._profiles[_signature(load)] = Profile(
            rate=max(old.rate, max(0, peak_bytes - load.output_bytes) / packed),
            tokens=max(old.tokens, packed),
            ratio=max(old.ratio, load.active_tokens / packed),
            kept_rate=kept_rate,
            fraction=fraction,
        )

    def rules_out(self, load: Load, available_bytes: float) -> bool:
        # The price itself can fall as a load grows, so only its static part may stop a search.
        if load.output_bytes + load.packed_tokens * self._static_rate > available_bytes:
            return True
        kinds = set(_signature(load)[1])
        return not any(
            load.packed_tokens <= TRUST_GROWTH * profile.tokens and kinds.issubset(known_kinds)
            for (_, known_kinds), profile in self._profiles.items()
        )

    def dump(self) -> Any:
        return [
            dict(zip(_PROFILE_KEYS, (list(groups), list(kinds), *astuple(profile)), strict=True))
            for (groups, kinds), profile in sorted(self._profiles.items(), key=lambda entry: entry[0])
        ]

    def restore(self, learned: Any) -> None:
        entries = [_read_profile(entry) for entry in listed("learned", learned)]
        if len(dict(entries)) != len(entries):
            raise ValueError("two profiles have the same groups and kinds")
        self._profiles = dict(entries)


def _read_profile(entry: Any) -> tuple[Signature, Profile]:
    groups, kinds, rate, tokens, ratio, kept_rate, fraction = fields("a profile", entry, _PROFILE_KEYS)
    without, with_grad = (whole("groups", count, least=0) for count in listed("groups", groups, 2))
    if not all(isinstance(kind, str) for kind in listed("kinds", kinds)):
        raise ValueError("kinds must be strings")
    if amount("ratio", ratio) < 1:
        raise ValueError(f"ratio must be at least 1, got {ratio}")
    return ((without, with_grad), tuple(sorted(kinds))), Profile(
        rate=float(amount("rate", rate)),
        tokens=whole("tokens", tokens, least=1),
        ratio=float(ratio),
        kept_rate=None if kept_rate is None else float(amount("kept_rate", kept_rate)),
        fraction=None if fraction is None else float(amount("fraction", fraction, most=1)),
    )
