"""Functions of batches as trainers lay them out, composed at random from `arrangement_parts`."""

from dataclasses import dataclass

from . import arrangement_parts as parts
from .designs import CONTAINERS, Design, Leak, define, join_blocks
from .functions import GRADIENT

SCALARS = ("scalar", "metric")
# Sizes are the functions' concern, and ranks make each case dear.
MAX_TOKENS = 24
OPTIONAL_LAWS = ("row-alone", "neighbours-inert", "future-inert", "split-adds-up", "idle-part-inert")


@dataclass(frozen=True)
class Head:
    """How one output is computed."""

    name: str
    transform: str
    form: str

    def __str__(self):
        return f"{self.name}: {self.transform} > {self.form}"


@dataclass(frozen=True, kw_only=True)
class Arranged(Design):
    ROOT = "result"
    LEAKS = tuple(parts.LEAKS)
    GRADUAL_LEAKS = tuple(kind for kind, part in parts.LEAKS.items() if part.gradual)
    RAISING_LEAKS = ("stacks micro-batches", "stacks packed rows")
    NAN_LEAK = "NaN in an idle micro-batch"

    layout: str
    told_by: str
    """The parameter that tells it where the rows end."""
    heads: tuple[Head, ...]
    other_axes: tuple[str, ...] = ()
    """Those of a second input, `y`."""
    prompts: bool = False
    groups: tuple[int, int] | None = None
    micro_batches: bool = False
    ranks: str | None = None
    even_parts: bool = False
    grad: bool = False
    casts_to_float32: bool = False
    also: tuple[str, ...] = ()

    @classmethod
    def draw(cls, random):
        while True:
            design = cls._draw_any(random)
            if design._parts_fit():
                return design

    @classmethod
    def _draw_any(cls, random):
        layout, container = random.choice(list(parts.MASKS)), random.choice(["bare", *CONTAINERS])
        names = ["loss", "kl", "score"][: 1 if container == "bare" else random.randint(2, 3)]
        transforms, forms = list(parts.TRANSFORMS), ["scalar", *parts.FORMS]
        return cls(
            container=container,
            layout=layout,
            told_by=random.choice(list(parts.MASKS[layout])),
            heads=tuple(Head(name, random.choice(transforms), random.choice(forms)) for name in names),
            other_axes=random.choice([(), (), ("target",), ("height", "width")]),
            prompts=random.random() < 0.4,
            groups=random.choice([None, None, None, (2, 2), (2, 3)]),
            micro_batches=random.random() < 0.4,
            ranks=random.choice([None] * 6 + list(parts.RANKS)),
            even_parts=random.random() < 0.25,
            grad=random.random() < 0.5,
            casts_to_float32=random.random() < 0.25,
            also=tuple(law for law in OPTIONAL_LAWS if random.random() < 0.25),
        )

    def _parts_fit(self):
        forms = {head.form for head in self.heads}
        if forms == {"metric"} or ("other axes" in forms and not self.other_axes):
            return False
        if forms <= set(SCALARS) and {"row-alone", "neighbours-inert"} & set(self.also):
            return False
        if "future-inert" in self.also and "token" not in forms:
            return False
        # A scalar that is already reduced has no gradient.
        return not (self.grad and self.ranks == "same" and "scalar" in forms)

    def features(self):
        """What a leak may need."""
        has = {
            "axes": self.other_axes,
            "prompts": self.prompts,
            "groups": self.groups,
            "micro-batches": self.micro_batches,
            "ranks": self.ranks,
            "uneven parts": not self.even_parts,
        }
        return {self.layout, *(name for name, value in has.items() if value)}

    def draw_leak(self, random, kind):
        part, head = parts.LEAKS[kind], random.choice(self.heads)
        if not part.needs <= {*self.features(), head.form} or f"masked.{part.law}" not in self.laws():
            return None
        return Leak(kind, head.name, random.choice([0.002, 0.05, 0.5]) if part.gradual else 0.5)

    def variables(self):
        return [head.name for head in self.heads]

    def can_be_rescaled(self):
        """A constant in each part would be added up too."""
        adds_up = self.ranks == "sum" or {"split-adds-up", "idle-part-inert"} & set(self.also)
        return not (adds_up and any(head.form == "scalar" for head in self.heads))

    def laws(self):
        if self.layout != "packed":
            names = ["values-inert", "padding-inert", "idle-row-inert", self.grad and "no-gradient"]
        elif all(head.form in SCALARS for head in self.heads):
            names = []
        else:
            names = ["row-alone", "neighbours-inert"]
        names += ["row-order-free", *self.also, self.prompts and "context-unscored"]
        names += [self.micro_batches and "micro-batch-size-free", self.ranks and "ranks-agree"]
        return [f"masked.{name}" for name in dict.fromkeys(names) if name]

    def broken_laws(self, leak):
        return (f"masked.{parts.LEAKS[leak.kind].law}",)

    def touched_outputs(self, leak):
        head = self.heads[self.variables().index(leak.output)]
        has_gradient = self.grad and head.form != "metric" and leak.kind not in self.RAISING_LEAKS
        return {self.broken_output(leak), GRADIENT} if has_gradient else {self.broken_output(leak)}

    @property
    def arguments(self):
        names = ["x", self.told_by, "position_ids", self.prompts and "loss_mask"]
        if self.other_axes:
            names += ["y", *(f"{axis}_{self.told_by}" for axis in self.other_axes)]
        if self.groups:
            names += ["rewards", "group_size"]
        names += [self.micro_batches and "micro_batch_size", "split-adds-up" in self.also and "total"]
        return [name for name in names if name]

    def source(self):
        body = self._as_a_padded_batch()
        if self.refuses:
            body.append('if mask.shape[1] > 16:\n    raise ValueError("at most 16 tokens fit")')
        body += [f"scored = {'loss_mask' if self.prompts else 'mask'}", "b = SimpleNamespace(**locals())"]
        body += [f"{name} = compute_{name}(b)" for name in self.variables()]
        return join_blocks(
            parts.HEADER,
            self.container_class(),
            *(define(f"compute_{head.name}(b)", self._head_body(head)) for head in self.heads),
            define(f"forward({', '.join(self.arguments)})", [*body, f"return {self.packed()}"]),
        )

    def _as_a_padded_batch(self):
        template = parts.MASKS[self.layout][self.told_by]
        body = ["mask = " + template.format(given=self.told_by, width="x.shape[1]")]
        masks = [
            template.format(given=f"{axis}_{self.told_by}", width=f"y.shape[{1 + index}]")
            for index, axis in enumerate(self.other_axes)
        ]
        match masks:
            case [target]:
                body.append(f"y_mask = {target}")
            case [height, width]:
                body.append(f"y_mask = {height}[:, :, None] & {width}[:, None, :]")
        if self.layout == "packed":
            along = {"x": "mask", "position_ids": "mask", "loss_mask": "mask", "y": "y_mask"}
            body += [f"{name} = padded({name}, {along[name]})" for name in self.arguments if name in along]
        return [*body, "x = x.float()"] if self.casts_to_float32 else body

    def _head_body(self, head):
        def leaking(place):
            own = [leak for leak in self.leaks if leak.output == head.name]
            return [getattr(parts.LEAKS[leak.kind], place).format(**vars(leak)) for leak in own]

        _, code, returned = parts.FORMS[head.form]
        body = [f"size = {'b.micro_batch_size' if self.micro_batches else 'len(b.x)'}"]
        body += [parts.TRANSFORMS[head.transform], self.groups and parts.ADVANTAGES]
        body += [self.other_axes and "h = h + row_means(b.y, b.y_mask) / 4", *leaking("h")]
        if head.form == "scalar":
            body += [*self._counting(), *leaking("count")]
        body += [head.form == "ragged" and "kept = b.position_ids % 2 == 0", code, *leaking("out")]
        body.append(head.form == "scalar" and parts.RANKS.get(self.ranks))
        if self.shift or self.gain != 1:
            body.append(f"out = (out + {self.shift}) * {float(self.gain)!r}")
        if self.layout == "packed":
            returned = {"token": "out[b.mask]", "other axes": "out[b.y_mask]"}.get(head.form, returned)
        return [*body, f"return {returned}"]

    def _counting(self):
        """`count` is the whole batch's, however that was cut."""
        if "split-adds-up" in self.also:
            return ["own_count = b.mask.any(1).sum()", "count = b.total.rows"]
        whole = "summed_over_ranks(own_count)" if self.ranks else "own_count"
        return ["own_count = b.scored.sum()", f"count = {whole}.clamp(min=1)"]

    def declaration(self, module):
        inputs = [f'"x": PerToken({"scored=True" if self.prompts else ""})']
        other_axes = self.other_axes[0] if len(self.other_axes) == 1 else self.other_axes
        if other_axes:
            inputs.append(f'"y": PerToken(axis={other_axes!r})')
        if self.groups:
            inputs.append('"rewards": PerRow()')
        # `output=` is the result with a kind in place of each variable, and a dict in place of a dataclass.
        kinds = {head.name: parts.FORMS[head.form][0] or other_axes for head in self.heads}
        options = {
            "output": kinds if self.container == "dataclass" else eval(self.packed(), {}, kinds),
            "layout": self.layout,
            "groups": self.groups,
            "ranks": self.ranks,
            "even_parts": self.even_parts,
            "grad": self.grad and "x",
            "also": self.also,
            "max_tokens": MAX_TOKENS,
            "name": module,
        }
        given = ", ".join(f"{name}={value!r}" for name, value in options.items() if value)
        return f"gate.masked({{{', '.join(inputs)}}}, {given})({module}.forward)"
