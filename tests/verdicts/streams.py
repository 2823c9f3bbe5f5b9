"""Functions that carry a state from chunk to chunk, composed at random from `stream_parts`."""

from dataclasses import dataclass

from . import stream_parts as parts
from .designs import CONTAINERS, Design, Leak, define, join_blocks

MAX_TOKENS = 140
REFUSED_TOKENS = 17


@dataclass(frozen=True)
class Head:
    """How one output is computed."""

    name: str
    transform: str
    mixer: str

    def __str__(self):
        return f"{self.name}: {self.transform} > {self.mixer}"


@dataclass(frozen=True, kw_only=True)
class Stream(Design):
    ROOT = "result"
    LEAKS = tuple(parts.LEAKS)
    GRADUAL_LEAKS = tuple(kind for kind, part in parts.LEAKS.items() if part.gradual)
    RAISING_LEAKS = ("a later chunk raises", "a buffer for the first stream's rows", "decoding raises")
    NAN_LEAK = "NaN for one token"

    heads: tuple[Head, ...]
    cache: str
    home: str
    precision: str = "any"
    """Or float32, to which it casts, or bfloat16, which it is given."""
    takes_mask: bool = False
    reorders: bool = False
    rewinds: bool = False
    only_decodes: bool = False
    """Whether it takes just one token at a time after the prompt."""

    @classmethod
    def draw(cls, random):
        container = random.choice(["bare", *CONTAINERS])
        names = ["logits", "hidden"][: 1 if container == "bare" else 2]
        precision = random.choice(["any", "any", "float32", "bfloat16"])
        mixers = [m for m in parts.MIXERS if precision != "bfloat16" or m not in parts.NEED_FULL_PRECISION]
        return cls(
            container=container,
            heads=tuple(Head(n, random.choice(list(parts.TRANSFORMS)), random.choice(mixers)) for n in names),
            cache=random.choice(list(parts.CACHES)),
            home=random.choice(list(parts.HOMES)),
            precision=precision,
            takes_mask=random.random() < 0.5,
            reorders=random.random() < 0.5,
            rewinds=random.random() < 0.5,
            only_decodes=random.random() < 0.2,
        )

    def draw_leak(self, random, kind):
        part = parts.LEAKS[kind]
        if f"stream.{part.law}" not in self.laws():
            return None
        strength = random.choice([0.002, 0.05, 0.5]) if part.gradual else 0.5
        return Leak(kind, random.choice(self.variables()), strength, random.choice(part.sizes))

    @classmethod
    def leak_sizes(cls, kind):
        return parts.LEAKS[kind].sizes

    def variables(self):
        return [head.name for head in self.heads]

    def can_be_rescaled(self):
        return self.precision != "bfloat16"

    def laws(self):
        is_on = {
            **dict.fromkeys(("decoding-agrees", "future-inert", "row-alone", "fresh-start"), True),
            "chunks-agree": not self.only_decodes,
            "left-padding-inert": self.takes_mask,
            "reorder-follows": self.reorders,
            "rewind-forgets": self.rewinds,
        }
        return [f"stream.{law}" for law, on in is_on.items() if on]

    def broken_laws(self, leak):
        return (f"stream.{parts.LEAKS[leak.kind].law}",)

    @property
    def arguments(self):
        return ["x", "scale", "state", "position_ids", *(["mask"] if self.takes_mask else [])]

    def source(self):
        return join_blocks(
            parts.HEADER,
            parts.CACHES[self.cache],
            self.container_class(),
            *(block for head in self.heads for block in self._functions_of(head)),
            define(f"forward({', '.join(self.arguments)})", self._forward()),
            self._change_of_state("reorder", "order"),
            self._change_of_state("rewind", "count"),
        )

    def _forward(self):
        makes_state, caches = parts.HOMES[self.home]
        body = []
        if self.only_decodes:
            body.append(
                'if state is not None and x.shape[1] > 1:\n    raise ValueError("one token at a time")'
            )
        if self.refuses:
            body.append(f'if position_ids.max() + 1 >= {REFUSED_TOKENS}:\n    raise ValueError("it is full")')
        if self.precision == "float32":
            body.append("x, scale = x.float(), scale.float()")
        active = "mask[:, -x.shape[1] :]" if self.takes_mask else "torch.ones_like(x, dtype=torch.bool)"
        return [
            *body,
            "if state is None:",
            f"    caches = {{name: Cache(x) for name in {self.variables()}}}",
            f"    {makes_state}",
            f"b = SimpleNamespace(x=x, scale=scale, positions=position_ids, active={active})",
            *(f'{name} = compute_{name}({caches}["{name}"], b)' for name in self.variables()),
            f"return {self.packed()}, state",
        ]

    def _change_of_state(self, verb, argument):
        _, caches = parts.HOMES[self.home]
        body = [f'{verb}_{name}({caches}["{name}"], {argument})' for name in self.variables()]
        return define(f"{verb}(state, {argument})", [*body, "return state"])

    def _functions_of(self, head):
        def leaking(place):
            own = [(parts.LEAKS[leak.kind], leak) for leak in self.leaks if leak.output == head.name]
            return [part.code.format(**vars(leak)) for part, leak in own if part.place == place]

        body = ["past = cache.read()", "start, size = past.shape[1], b.x.shape[1]", *leaking("past")]
        body += ["positions = b.positions", *leaking("positions")]
        body += [parts.TRANSFORMS[head.transform], "h = h * b.active", *leaking("h")]
        body += [parts.MIXERS[head.mixer].strip(), *leaking("kept"), "cache.write(start, kept)"]
        body += leaking("out")
        if self.shift or self.gain != 1:
            body.append(f"out = (out + {self.shift}) * {float(self.gain)!r}")
        yield define(f"compute_{head.name}(cache, b)", [*body, "return out"])

        body = ["past = cache.read()", "moved = past[order]", *leaking("reorder"), "cache.write(0, moved)"]
        yield define(f"reorder_{head.name}(cache, order)", [*body, "cache.changes += 1"])

        body = ["past, back = cache.read(), count", *leaking("rewind")]
        body += ["cache.write(0, past[:, : past.shape[1] - back])", "cache.changes += 1"]
        yield define(f"rewind_{head.name}(cache, count)", body)

    def declaration(self, module):
        dtype = "torch.bfloat16" if self.precision == "bfloat16" else "float"
        options = [
            f'{{"x": PerToken(dtype={dtype}), "scale": PerRow(0.5, 1, dtype={dtype})}}',
            self.reorders and f"reorder={module}.reorder",
            self.rewinds and f"rewind={module}.rewind",
            self.only_decodes and 'skip="chunks-agree"',
            f'max_tokens={MAX_TOKENS}, name="{module}"',
        ]
        return f"gate.stream({', '.join(filter(None, options))})({module}.forward)"
