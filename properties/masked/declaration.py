"""What a gate says about a function of a padded batch."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from ..kit.inputs import Input
from ..kit.sizes import DEFAULT_MAX_TOKENS

MEANINGS = {"scalar": "one result for the whole batch", "row": "[B, ...]", "token": "[B, T, ...]"}
OUTPUTS = tuple(MEANINGS)
"""An output's kind. Its place here is how many of the batch's dimensions it begins with."""


@dataclass(frozen=True)
class Declaration:
    """The arguments of `gate.masked`, once checked."""

    inputs: Mapping[str, Input] = field(default_factory=dict)
    output: str = "scalar"
    grad: tuple[str, ...] = ()
    laws: frozenset[str] = frozenset()
    """Those that are on, without `masked.`. Idle rows, left padding and gaps come only with their law."""
    min_tokens: int = 1
    max_tokens: int = DEFAULT_MAX_TOKENS
    exact: bool = True
    bitwise: bool = False
    rtol: float = 1e-5
    kernels: bool = False

    @property
    def unpadded(self) -> list[str]:
        """The inputs that may hold anything in some masked place."""
        idle_rows = "idle-row-inert" in self.laws
        return [
            name for name, each in self.inputs.items() if each.pad is None and (each.per_token or idle_rows)
        ]

    @property
    def numbers_per_token(self) -> int:
        return sum(each.size for each in self.inputs.values() if each.per_token) or 1

    @property
    def kinds(self) -> dict[str, str]:
        """Of each input, and of each gradient that is compared, by name."""
        kinds = {name: "token" if each.per_token else "row" for name, each in self.inputs.items()}
        return kinds | {gradient_name(name): kinds[name] for name in self.grad}

    def kind_of(self, output: str) -> str:
        return self.kinds[output] if output in map(gradient_name, self.grad) else self.output


def gradient_name(name: str) -> str:
    return f"gradient of {name}"
