"""The rule by which vLLM's scheduler admits adapters.

The scheduler needs a whole engine's configuration, so the gate restates the rule. A finding that rests on
the restatement is vLLM's only while its source says the same, which `require_pins_uncounted` checks.
"""

import ast
import importlib.util
import re
from functools import cache
from pathlib import Path

from bystander.harness import Unsupported

_LIMIT = re.compile(r"len\(scheduled_loras\) == (self\.lora_config\.)?max_loras\b(?! [-+])")
_PIN = re.compile(r"(?<![a-z])pin(s|ned)?(?![a-z])", re.IGNORECASE)
_ADAPTER = re.compile(r"lora|adapter", re.IGNORECASE)


def admits(adapters: set[int], max_loras: int) -> bool:
    """Whether requests for these adapters may share a step. An adapter that is only pinned is not counted."""
    return len(adapters) <= max_loras


def _syntax(file: str) -> ast.Module:
    package = importlib.util.find_spec("vllm")
    assert package and package.origin
    path = Path(package.origin).parent / file
    if not path.is_file():
        raise Unsupported(f"this release has no vllm/{file}")
    return ast.parse(path.read_bytes())


@cache
def require_pins_uncounted() -> None:
    """A fix has to change the limit, name pinned adapters in the scheduler, or do more in `pin_lora`."""
    scheduler = ast.unparse(_syntax("v1/core/sched/scheduler.py"))  # With no comments, a statement a line.
    names_pins = any(_PIN.search(line) and _ADAPTER.search(line) for line in scheduler.splitlines())
    pin_lora = [
        ast.unparse(statement)
        for node in ast.walk(_syntax("v1/engine/core.py"))
        if isinstance(node, ast.FunctionDef) and node.name == "pin_lora"
        for statement in node.body
    ]
    only_tells_the_workers = len(pin_lora) == 1 and pin_lora[0].startswith("return self.model_executor.")
    if names_pins or not only_tells_the_workers or not _LIMIT.search(scheduler):
        raise Unsupported("this release's scheduler may count pinned adapters, and the gate's rule does not")
