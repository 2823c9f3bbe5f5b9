"""The figures on which two planners must agree to be called identical on all-active input."""

from collections.abc import Iterator, Sequence

from ...reference import Account, ArtPricing, Price, Row, account
from .cases import Mix
from .protocol import Planner, PlannerSubject
from .run import new_planner


class Oracle(ArtPricing):
    """The oracle, with as much of a planner's interface as a snapshot takes."""

    def plan(self, rows: Sequence[Row]) -> Account:
        return account(self.model, rows)

    def lower_bound(self, rows: Sequence[Row]) -> Price:
        return self.price(rows)


def fields(planner: Planner | Oracle, features: frozenset[str], mix: Mix) -> Iterator[tuple[str, str]]:
    """Named fields, each as text that is equal exactly when the bits are."""

    def price(when: str, rows: Sequence[Row]) -> Iterator[tuple[str, str]]:
        yield from ((f"{when} {name}", repr(value)) for name, value in planner.price(rows)._asdict().items())

    plan = planner.plan(mix.rows)
    for name in ("packed_tokens", "logical_tokens", "output_bytes"):
        yield name, repr(getattr(plan, name))
    yield from price("cold", mix.rows)
    for number, observation in enumerate(mix.lessons, 1):
        planner.observe(observation.rows, observation.peak_bytes, observation.retained_bytes)
        if "art-pricing" in features:
            yield f"profile after observation {number}", repr(planner.profile(observation.rows))
        yield from price(f"observation {number}'s own", observation.rows)
    yield from price("warm", mix.rows)
    if "lower-bound" in features:
        yield "split lower bound", repr(planner.lower_bound(mix.rows)[:2])


def snapshot(subject: PlannerSubject, mix: Mix) -> Iterator[tuple[str, str]]:
    return fields(new_planner(subject, mix.setup), subject.features, mix)
