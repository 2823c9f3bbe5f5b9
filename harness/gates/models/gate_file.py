"""Writes the gate that `bystander model` runs. It stays beside the cases, so that each can be replayed."""

import hashlib
import importlib.util
from pathlib import Path

from bystander.harness import CannotRun

_GATE = '''"""Written by `bystander model`."""

import transformers

from bystander.harness import Gate
from bystander.harness.gates.models.declaring import declare_models

gate = Gate(f"transformers {{transformers.__version__}}", {notes!r})
declare_models(gate, {names!r}, {options})
'''


def gate_for(names: list[str] | None, folder: Path, **options: object) -> tuple[Path, str]:
    """Its path and its text."""
    if importlib.util.find_spec("transformers") is None:
        raise CannotRun("bystander model needs transformers: pip install 'bystander[transformers]'")
    facts = ["small random weights" if options["tiny"] else "", options["dtype"], options["device"]]
    facts.append(options["attention"] and f"{options['attention']} attention")
    arguments = ", ".join(f"{name}={value!r}" for name, value in options.items())
    text = _GATE.format(notes=[", ".join(map(str, filter(None, facts)))], names=names, options=arguments)
    return folder / "models" / hashlib.sha256(text.encode()).hexdigest()[:8] / "gate.py", text
