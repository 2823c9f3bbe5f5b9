"""Writes docs/architectures.md and its picture, from JSON reports of `bystander model --tiny`.

A later report's results take the place of an earlier one's. Each cell is first put to `direct.py`.
"""

import json
import sys
from collections import Counter, defaultdict
from pathlib import Path

import torch
import transformers
from matplotlib import pyplot
from matplotlib.colors import to_rgb
from matplotlib.patches import Patch

from bystander.harness.gates.models.kinds import architectures
from bystander.harness.gates.models.tiny import build_tiny
from tests.models import direct
from tests.models.readings import READINGS

DOCS = Path(__file__).parents[2] / "docs"
WAYS = ("right", "left", "packed", "cached", "generate")
COLOURS = {
    "held": "#4c9f70",
    "held in part": "#b5d9b0",
    "broken": "#c8372d",
    "unsupported": "#e4e4e4",
    "error": "#555555",
}
# Of the outputs' deviation. Rounding stays below a tenth of this.
LEAST_GAP = 1e-4
PANELS = 5


def read(paths):
    """By architecture and way, the results of its laws."""
    results = (result for path in paths for result in json.loads(Path(path).read_text())["results"])
    table = defaultdict(list)
    for result in {(each["target"], each["law"]): each for each in results}.values():
        table[tuple(result["target"].rsplit(".", 1))].append(result)
    return table


def cell(results):
    statuses = {each["status"] for each in results}
    gravest = next(status for status in ("error", "broken", "held", "unsupported") if status in statuses)
    return "held in part" if gravest == "held" and statuses != {"held"} else gravest


def disagreements(cells):
    """With a direct call, as the cell and the gap. A call that raises confirms nothing."""
    for name, kind in architectures().items():
        if cells[name, "right"] == "error":
            continue
        model = build_tiny(transformers.AutoConfig.for_model(name), kind, dtype=torch.float32)
        for way, ask in direct.WAYS.items():
            if (status := cells.get((name, way), "unsupported")) != "unsupported":
                try:
                    gap = ask(model)
                except Exception as error:
                    gap = repr(error)
                if isinstance(gap, str) or (gap > LEAST_GAP) != (status == "broken"):
                    yield name, way, status, gap


def draw(names, cells):
    height = -(-len(names) // PANELS)
    figure, panels = pyplot.subplots(1, PANELS, figsize=(13, 9.5), layout="constrained")
    for number, panel in enumerate(panels):
        own = names[number * height : (number + 1) * height]
        panel.pcolormesh(
            [[to_rgb(COLOURS[cells[name, way]]) for way in WAYS] for name in own], edgecolors="white"
        )
        panel.set_xticks([column + 0.5 for column in range(len(WAYS))], WAYS, rotation=90, fontsize=8)
        panel.set_yticks([row + 0.5 for row in range(len(own))], own, fontsize=7)
        panel.set(ylim=(height, 0), frame_on=False)
        panel.tick_params(length=0, labeltop=True, labelbottom=False)
    patches = [Patch(color=colour, label=status) for status, colour in COLOURS.items()]
    figure.legend(handles=patches, loc="outside lower center", ncols=len(patches), frameon=False)
    figure.savefig(DOCS / "architectures.png", dpi=90)


def line(*cells):
    return f"| {' | '.join(map(str, cells))} |"


def findings(table, cells):
    unread = {key for key, status in cells.items() if status == "broken" and key[1] in WAYS}
    for reading in READINGS:
        keys = [(name, way) for name in reading.names.split() for way in reading.ways.split()]
        unread = unread.difference(keys) if unread.issuperset(keys) else sys.exit(f"not all broken: {keys}")
        cause = next(filter(None, (each["cause"] for each in table[keys[0]])), None)
        place = (
            f"`{Path(cause['file']).name}:{cause['line']}`{'' if cause['sure'] else ', a guess'}"
            if cause
            else ""
        )
        yield line(
            ", ".join(reading.names.split()),
            ", ".join(reading.ways.split()),
            place,
            reading.why,
            reading.verdict,
        )
    if unread:
        sys.exit(f"readings.py says nothing of {sorted(unread)}")


def page(names, table, cells):
    counts = {way: Counter(cells[name, way] for name in names) for way in WAYS}
    alike = defaultdict(list)
    for name in names:
        alike[tuple(cells[name, way] for way in WAYS)].append(name)
    by_positions = [name for name in names if cells.get((name, "positions")) == "broken"]
    return [
        f"# The architectures of transformers {transformers.__version__}",
        "",
        "This page is generated. [`bystander model`](models.md) checked each architecture as a tiny model,",
        "in float32 on a CPU and with no kernel from another package. Each `broken` cell is confirmed by a",
        "direct call without the harness.",
        "",
        "```text",
        "bystander model --tiny --all --seed 1 --json all.json",
        "python -m tests.models all.json",
        "```",
        "",
        "![A grid of architectures and ways. The last table has the same.](architectures.png)",
        "",
        line("Way", *COLOURS),
        line(*["---"] * (1 + len(COLOURS))),
        *(line(way, *(counts[way][status] for status in COLOURS)) for way in WAYS),
        "",
        "An `error` is bystander's: it could not build or run a tiny version.",
        "",
        "## What is broken",
        "",
        "The last two columns are a model's reading of the source, which the project has not confirmed.",
        "The line is that of the first cell.",
        "",
        line("Architectures", "Ways", "Cause", "Why", "It is"),
        line(*["---"] * 5),
        *findings(table, cells),
        "",
        f"These {len(by_positions)} keep packed rows apart or refuse them when every boundary is given, but",
        f"mix them in silence when only `position_ids` are: {', '.join(by_positions)}.",
        "",
        "## All rows",
        "",
        line(*WAYS, "Architectures"),
        line(*["---"] * (len(WAYS) + 1)),
        *(line(*row, ", ".join(own)) for row, own in sorted(alike.items(), key=lambda item: -len(item[1]))),
    ]


table = read(sys.argv[1:])
cells = {key: cell(results) for key, results in table.items()}
names = list(dict.fromkeys(name for name, _ in table))
doubts = list(disagreements(cells))
print(*doubts, sep="\n")
if any(status == "broken" for _, _, status, _ in doubts):
    sys.exit("a direct call does not confirm each broken cell")
(DOCS / "architectures.md").write_text("\n".join(page(names, table, cells)) + "\n")
draw(names, cells)
