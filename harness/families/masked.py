"""`gate.masked`: a function of a batch, as a target with the masked laws."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from ...properties import LAWS, Law
from ...properties.masked import aims, strategies
from ...properties.masked.cases import Case
from ...properties.masked.declaration import Declaration
from ...properties.masked.laws import AIMS
from ...properties.masked.protocol import MaskedSubject
from ...properties.masked.reading import CaseReader
from ...properties.masked.shrinking import shrink
from ...properties.masked.snapshot import snapshot
from ...properties.trace import Peer
from ..core.declarations import LargeCases, Snapshot, Target
from .calling import backends_for, device_of, in_the_engines_terms
from .masked_parameters import require_callable
from .masked_tensors import TensorFunction


def _aim(law: str) -> aims.Aim:
    """A snapshot has no law."""
    return AIMS[law.removeprefix("masked.")] if law else aims.ANY_BATCH


def _bound(law: Law[Any], name: str, declaration: Declaration) -> Law[Any]:
    aim = _aim(law.id)
    return replace(
        law,
        case_type=CaseReader(aim.change_type, declaration),
        strategy=lambda _: strategies.cases(declaration, aim),
        check=in_the_engines_terms(name)(law.check),
    )


def _snapshot(name: str, declaration: Declaration) -> Snapshot:
    def take(subject: MaskedSubject, case: Case[Any], peer: Peer) -> Iterator[tuple[str, str]]:
        with in_the_engines_terms(name):
            yield from snapshot(subject, case)

    reader = CaseReader(aims.ANY_BATCH.change_type, declaration)
    return Snapshot(reader, lambda _: strategies.cases(declaration, aims.ANY_BATCH), take)


def target(
    declaration: Declaration, function: Callable[..., Any], name: str, *, sizes_are_required: bool
) -> Target:
    require_callable(function, name, declaration)
    laws = [LAWS[f"masked.{law}"] for law in AIMS if law in declaration.laws]
    return Target(
        name,
        [_bound(law, name, declaration) for law in laws],
        lambda backend: TensorFunction(function, declaration, device_of(backend)),
        backends_for(declaration.kernels),
        _snapshot(name, declaration),
        declaration.kernels,
        shrink=partial(shrink, declaration),
        large=LargeCases(
            lambda law, random, small, limit: strategies.large_cases(declaration, _aim(law), random, limit),
            required=sizes_are_required,
        ),
        may_be_its_own_subject=True,
        # DistributedDataParallel and the optimizers import it as they run.
        preloads=("torch._dynamo",) if declaration.ranks else (),
    )
