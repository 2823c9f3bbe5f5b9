"""Pools composed at random: a small decoding engine that keeps each member's state in a slot."""

from dataclasses import dataclass
from textwrap import indent

from .designs import CONTAINERS, Design, Leak, join_blocks

MODELS = {
    "identity": "nn.Identity()",
    "linear": "nn.Linear(8, 8)",
    "linear, norm, linear": "nn.Sequential(nn.Linear(8, 64), nn.LayerNorm(64), nn.Linear(64, 8))",
    "log-softmax": "nn.Sequential(nn.Linear(8, 32), nn.GELU(), nn.Linear(32, 8), nn.LogSoftmax(-1))",
}
ALLOCATORS = {
    "last freed": "self.free.pop()",
    "first freed": "self.free.pop(0)",
    "lowest": "self.free.pop(self.free.index(min(self.free)))",
}
# How the engine spells the dict in which it keeps the embeddings of prompts.
CACHES = {"instance": "self.cache", "class": "Engine.cache", "module": "CACHE"}
# The line that clears the state behind each of a view's variables.
RESETS = {
    "token": "self.tokens[slot] = 0",
    "logits": "self.hidden[slot] = 0",
    "age": "self.ages[slot] = 0",
}
# What these leaks add to a member's variable. For a member alone it is 0.
ERRORS = {
    "batch size": "(len(ids) - 1)",
    "place in the batch": "index",
    "slot number": "(slot != self.first_slot)",
    "17 joins": "(self.serials[slot] // 16)",
    "65 joins": "(self.serials[slot] // 64)",
    "129 steps": "(self.clock // 129)",
}
GUARDS = {
    "raises in company": 'if len(ids) > 1:\n    raise RuntimeError("the batch does not fit")',
    "raises when full": 'if not self.free:\n    raise RuntimeError("no room for the workspace")',
}
REFUSAL = 'if any(self.ages[slot] == 3 for slot in slots):\n    raise RuntimeError("out of blocks")'

IMPORTS = """
from dataclasses import dataclass

import torch
from torch import nn

torch.manual_seed(0)
DTYPE = torch.{dtype}
EMBEDDING = torch.randn(12, 8).to(DTYPE)
MODEL = {model}.to(DTYPE)
CACHE = {{}}
"""
ENGINE = """
class Engine:
    cache = {{}}

    def __init__(self, size):
        self.free, self.slots = list(range(size)), {{}}
        self.joins = self.clock = 0
        self.tokens, self.ages = [0] * size, [0] * size
        self.seeds, self.serials = [0] * size, [0] * size
        self.prompts = torch.zeros(size, 8, dtype=DTYPE)
        self.hidden = torch.zeros(size, 8, dtype=DTYPE)
{init}

    def embed(self, prompt, adapter):
        key = {key}
        if key not in {cache}:
            {cache}[key] = EMBEDDING[prompt] + EMBEDDING[8 + adapter]
        return {cache}[key]

    def add(self, id, seed, prompt, adapter):
        slot = self.slots[id] = {allocator}
        self.seeds[slot], self.serials[slot] = seed, self.joins
        self.prompts[slot] = self.embed(prompt, adapter)
        self.joins += 1
{add}

    def remove(self, id):
        slot = self.slots.pop(id)
{remove}
        self.free.append(slot)

    @torch.no_grad()
    def step(self, ids):
        slots = [self.slots[id] for id in ids]
{guards}
        self.clock += 1
        self.hidden[slots] = torch.tanh(0.5 * self.hidden[slots] + self.prompts[slots])
        batch_logits = MODEL(self.hidden[slots])
        views = []
        for index, slot in enumerate(slots):
            self.tokens[slot] = (31 * self.tokens[slot] + self.seeds[slot]) % 101
            self.ages[slot] += 1
            token, logits, age = self.tokens[slot], batch_logits[index], self.ages[slot]
{view}
        return views
"""
TARGET = """
@gate.pool(
    {{"seed": st.integers(1, 9), "prompt": st.integers(0, 2), "adapter": st.integers(0, 2)}},
    slots={slots},{bitwise}
    name="{module}",
)
class {title}:
    def __init__(self):
        self.engine = {module}.Engine({slots})

    def join(self, member):
        self.engine.add(member.id, **member.options)

    def leave(self, member):
        self.engine.remove(member.id)

    def step(self, members):
        return self.engine.step([member.id for member in members])
"""
METHODS = {
    "pause": "def pause(self, member):\n    self.engine.remove(member.id)",
    "vacant": "def vacant(self):\n    return [self.engine.seeds[slot] for slot in self.engine.free]",
    "free": "def free(self):\n    return len(self.engine.free)",
}
OPTIONAL_LAWS = {"vacant": "pool.vacant-slots-neutral", "free": "pool.capacity-returns"}


@dataclass(frozen=True, kw_only=True)
class Pool(Design):
    ROOT = "view"
    LEAKS = ("stale slot", "option missing from key", "NaN in company", *ERRORS, *GUARDS)
    GRADUAL_LEAKS = ("batch size", "place in the batch")
    RAISING_LEAKS = tuple(GUARDS)
    NAN_LEAK = "NaN in company"

    slots: int
    allocator: str
    model: str
    dtype: str
    cache: str
    methods: tuple[str, ...]
    view: tuple[str, ...]
    scale: float
    banned_logit: bool

    @classmethod
    def draw(cls, random):
        container = random.choice(["dict", *CONTAINERS])
        return cls(
            container=container,
            slots=random.randint(2, 5),
            allocator=random.choice(list(ALLOCATORS)),
            model=random.choice(list(MODELS)),
            dtype=random.choice(["float32", "float32", "float32", "float64", "bfloat16"]),
            cache=random.choice(list(CACHES)),
            methods=tuple(name for name in METHODS if random.random() < 0.3),
            view=tuple(random.sample(list(RESETS), 1 if container == "bare" else 3)),
            scale=random.choice([1, 1, 1, 1e-9, 1e12]),
            banned_logit=random.random() < 0.25,
        )

    def draw_leak(self, random, kind):
        output = random.choice(self.view)
        if kind in ("option missing from key", "NaN in company") and output != "logits":
            return None
        is_gradual = kind in self.GRADUAL_LEAKS and output == "logits"
        return Leak(kind, output, random.choice([0.002, 0.05, 0.5]) if is_gradual else 0.5)

    def variables(self):
        return list(self.view)

    def can_be_rescaled(self):
        return self.dtype != "bfloat16" and "logits" in self.view

    def laws(self):
        return ["pool.member-alone", *(law for name, law in OPTIONAL_LAWS.items() if name in self.methods)]

    def broken_laws(self, leak):
        return self.laws() if leak.kind in GUARDS else ["pool.member-alone"]

    def source(self):
        kinds = [leak.kind for leak in self.leaks]
        stale = [leak.output for leak in self.leaks if leak.kind == "stale slot"]
        init = ["self.cache = {}"] if self.cache == "instance" else []
        add = []
        if "slot number" in kinds:
            add.append("if self.joins == 1:\n    self.first_slot = slot")
        remove = ["self.seeds[slot] = 0", *(line for name, line in RESETS.items() if name not in stale)]
        guards = [GUARDS[kind] for kind in kinds if kind in GUARDS]
        if self.refuses:
            guards.append(REFUSAL)
        engine = ENGINE.format(
            key="prompt" if "option missing from key" in kinds else "(prompt, adapter)",
            cache=CACHES[self.cache],
            allocator=ALLOCATORS[self.allocator],
            init=_block(init, depth=2),
            add=_block(add, depth=2),
            remove=_block(remove, depth=2),
            guards=_block(guards, depth=2),
            view=_block(self._view_lines(), depth=3),
        )
        imports = IMPORTS.format(dtype=self.dtype, model=MODELS[self.model])
        return join_blocks(imports, self.container_class(), engine.replace("\n\n\n", "\n\n"))

    def _view_lines(self):
        lines = []
        for leak in self.leaks:
            if leak.kind == "NaN in company":
                lines.append("logits = logits * (1 // len(ids)) / (1 // len(ids))")
            elif leak.kind in ERRORS and leak.output == "logits":
                lines.append(f"logits = logits + {leak.strength} * {ERRORS[leak.kind]}")
            elif leak.kind in ERRORS:
                lines.append(f"{leak.output} += {ERRORS[leak.kind]}")
        if self.shift:
            lines.append(f"logits = logits + {self.shift}")
        if (scale := self.scale * self.gain) != 1:
            lines.append(f"logits = logits * {float(scale)!r}")
        if self.banned_logit:
            lines.append("logits[0] = -1e9")
        return [*lines, f"views.append({self.packed()})"]

    def declaration(self, module):
        # A view of integers alone has no rounding to allow for.
        bitwise = "\n    bitwise=True," if "logits" not in self.view else ""
        title = module.title().replace("_", "")
        target = TARGET.format(module=module, title=title, slots=self.slots, bitwise=bitwise)
        return target + "".join(f"\n{_block([METHODS[name]], depth=1)}\n" for name in self.methods)


def _block(lines, depth):
    return indent("\n".join(lines), "    " * depth)
