"""`gate.masked`: a function of a batch, as a target with the masked laws."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from ...properties import LAWS, Law
from ...properties.masked import strategies
from ...properties.masked.aims import ANY_BATCH, Aim
from ...properties.masked.cases import Case
from ...properties.masked.causes import causes
from ...properties.masked.declaration import Declaration
from ...properties.masked.laws import AIMS
from ...properties.masked.protocol import MaskedSubject
from ...properties.masked.reading import CaseReader
from ...properties.masked.shrinking import shrink
from ...properties.masked.snapshot import snapshot
from ...properties.trace import Peer
from ..core.declarations import LargeCases, Snapshot, Target
from .calling import backends_for, device_of, in_the_engines_terms
from .masked_parameters import left_to_their_defaults, require_callable
from .masked_tensors import TensorFunction


class Family(NamedTuple):
    """A family whose cases are some rows and one change, as those of `masked` and `stream` are."""

    name: str
    aims: Mapping[str, Aim]
    """By the name of a law."""
    snapshots_aim: Aim
    snapshot: Callable[[MaskedSubject, Case[Any]], Iterator[tuple[str, str]]]

    def _aim(self, law: str) -> Aim:
        """`law` is an id, or empty for the snapshot."""
        return self.aims[law.partition(".")[2]] if law else self.snapshots_aim

    def _bound(self, law: Law[Any], name: str, declaration: Declaration) -> Law[Any]:
        aim = self._aim(law.id)
        return replace(
            law,
            case_type=CaseReader(aim, declaration),
            strategy=lambda _: strategies.cases(declaration, aim),
            check=in_the_engines_terms(name)(law.check),
        )

    def _snapshot(self, name: str, declaration: Declaration) -> Snapshot:
        def take(subject: MaskedSubject, case: Case[Any], peer: Peer) -> Iterator[tuple[str, str]]:
            with in_the_engines_terms(name):
                yield from self.snapshot(subject, case)

        aim = self.snapshots_aim
        return Snapshot(CaseReader(aim, declaration), lambda _: strategies.cases(declaration, aim), take)

    def target(
        self,
        name: str,
        declaration: Declaration,
        open: Callable[[str], MaskedSubject],
        *,
        sizes_are_required: bool,
    ) -> Target:
        laws = [LAWS[f"{self.name}.{law}"] for law in self.aims if law in declaration.laws]
        return Target(
            name,
            [self._bound(law, name, declaration) for law in laws],
            open,
            backends_for(declaration.kernels),
            self._snapshot(name, declaration),
            declaration.kernels,
            shrink=partial(shrink, declaration),
            large=LargeCases(
                lambda law, random, _, limit: strategies.large_cases(
                    declaration, self._aim(law), random, limit
                ),
                required=sizes_are_required,
            ),
            causes=lambda subject, law, case, outputs: causes(subject, LAWS[law].check, case, outputs),
            may_be_its_own_subject=True,
            # DistributedDataParallel and the optimizers import it as they run.
            preloads=("torch._dynamo",) if declaration.ranks else (),
        )


def target(
    declaration: Declaration, function: Callable[..., Any], name: str, *, sizes_are_required: bool
) -> Target:
    declaration = replace(declaration, left_to_defaults=left_to_their_defaults(function, declaration))
    require_callable(function, name, declaration)
    return Family("masked", AIMS, ANY_BATCH, snapshot).target(
        name,
        declaration,
        lambda backend: TensorFunction(function, declaration, device_of(backend)),
        sizes_are_required=sizes_are_required,
    )
