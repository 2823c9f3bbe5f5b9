"""`bystander model`: `check`, on a gate that it writes itself."""

from enum import StrEnum
from typing import Annotated

import typer

from .core import options
from .core.cases import DEFAULT_CASES
from .core.checking import Check
from .core.commands.planning import Selection
from .core.errors import CannotRun
from .core.files import write_text
from .core.options import ProfileName, settings_from, wanted_from
from .families.models.grid import FinishedRows, show_grid, unchecked_models
from .gates.models.gate_file import gate_for

# A checkpoint's case costs as much as twenty of a tiny model's.
_QUICK_EXAMPLES_OF_A_CHECKPOINT = 10


class Dtype(StrEnum):
    float32 = "float32"
    bfloat16 = "bfloat16"
    float16 = "float16"


class Device(StrEnum):
    auto = "auto"
    cpu = "cpu"
    cuda = "cuda"


def _device(asked: Device, is_as_served: bool) -> str:
    if asked is Device.cpu or (asked is Device.auto and not is_as_served):
        return "cpu"
    import torch

    if asked is Device.cuda and not torch.cuda.is_available():
        raise CannotRun("--device cuda needs a CUDA device, and there is none")
    return "cuda" if torch.cuda.is_available() else "cpu"


def model(
    names: Annotated[list[str] | None, typer.Argument(metavar="[NAME]...", show_default=False)] = None,
    tiny: Annotated[bool, typer.Option("--tiny", help="Build each with small random weights.")] = False,
    every: Annotated[bool, typer.Option("--all", help="With --tiny, every architecture.")] = False,
    dtype: Annotated[Dtype, typer.Option(help="Of the weights.")] = Dtype.float32,
    attention: Annotated[str | None, typer.Option(metavar="NAME", help="Such as eager or sdpa.")] = None,
    device: Annotated[Device, typer.Option(help="auto is a GPU with --dtype or --attention.")] = Device.auto,
    max_tokens: Annotated[int | None, typer.Option(min=8, metavar="N", help="The longest row.")] = None,
    trust_remote_code: Annotated[
        bool, typer.Option("--trust-remote-code", help="Run the code that comes with a checkpoint.")
    ] = False,
    packages: options.With = None,
    law: options.Laws = None,
    target: options.Targets = None,
    profile: options.Profile = ProfileName.quick,
    seed: options.Seed = None,
    n: options.Count = "auto",
    known: options.Known = None,
    json: options.Json = None,
    junit: options.Junit = None,
    markdown: options.Markdown = None,
    corpus: options.Corpus = None,
    cases: options.Cases = DEFAULT_CASES,
    timeout: options.Timeout = None,
    tx: options.Tx = None,
    examples: options.Examples = None,
    budget: options.Budget = None,
) -> None:
    """Check whether a model is safe to pad, pack and cache: a checkpoint, a folder or an architecture."""
    if bool(names) == every or (every and not tiny):
        raise CannotRun("name a checkpoint, or write --tiny with some architectures or with --all")
    path, text = gate_for(
        list(dict.fromkeys(names)) if names else None,
        cases,
        tiny=tiny,
        dtype=dtype.value,
        attention=attention,
        device=_device(device, dtype is not Dtype.float32 or attention is not None),
        max_tokens=max_tokens,
        trust_remote_code=trust_remote_code,
    )
    write_text(path, text)
    if not tiny and profile is ProfileName.quick:
        examples = examples or _QUICK_EXAMPLES_OF_A_CHECKPOINT
    asked = Check(
        subjects=[str(path.parent)],
        gates=[str(path)],
        selection=Selection(law or (), target or ()),
        settings=settings_from(seed, profile, timeout=timeout, examples=examples),
        workers=n,
        budget_seconds=budget,
        known=known,
        corpus=corpus,
        cases=cases,
        json=json,
        junit=junit,
        markdown=markdown,
        wanted=wanted_from(False, packages),
        tx=tx,
    )
    raise typer.Exit(asked.run(show_grid, FinishedRows(), unchecked_models))
