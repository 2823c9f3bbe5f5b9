"""Shows a suite's rows as a Markdown table and as a plot."""

import platform
from collections.abc import Sequence
from pathlib import Path

import torch

from .frame import Row

_SCALES = {
    "s": [(1.0, "s"), (1e-3, "ms"), (1e-6, "us")],
    "B": [(1e9, "GB"), (1e6, "MB"), (1e3, "kB"), (1.0, "B")],
}


def machine() -> str:
    cpu_info = Path("/proc/cpuinfo")
    lines = cpu_info.read_text().splitlines() if cpu_info.exists() else []
    cpu = next(
        (line.partition(": ")[2] for line in lines if line.startswith("model name")), platform.machine()
    )
    gpu = [torch.cuda.get_device_name()] if torch.cuda.is_available() else []
    return ", ".join([*gpu, cpu, f"Python {platform.python_version()}", f"torch {torch.__version__}"])


def table(rows: Sequence[Row]) -> str:
    columns = {
        "Measurement": [row.name for row in rows],
        "Ours": [_amount(row.ours, row.unit) for row in rows],
        "Peer": [f"{_amount(row.peer, row.unit)} {row.peer_name}".strip() for row in rows],
        "Gain": ["" if row.speedup is None else f"{_number(row.speedup)}x" for row in rows],
        "Floor": [f"{_amount(r.floor, r.unit)} ({r.ours / r.floor:.2f}x)" if r.floor else "" for r in rows],
        "Target": [_target(row) for row in rows],
        "Met": [{None: "", True: "yes", False: "NO"}[row.met] for row in rows],
        "Note": [row.note for row in rows],
    }
    shown = [[title, "---", *cells] for title, cells in columns.items() if any(cells)]
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in shown]
    return "\n".join(f"| {' | '.join(line)} |" for line in zip(*padded, strict=True))


def plot(title: str, rows: Sequence[Row], path: Path) -> bool:
    """Draw each row's gain over its peer, beside its target. False if no row has a peer."""
    from matplotlib.figure import Figure

    gains = [(row, row.speedup) for row in reversed(rows) if row.speedup is not None]
    if not gains:
        return False
    figure = Figure(figsize=(9, 1.3 + 0.36 * len(gains)), layout="constrained")
    axes = figure.subplots()
    colours = ["#c0504d" if row.met is False else "#4f81bd" for row, _ in gains]
    axes.barh(range(len(gains)), [gain - 1 for _, gain in gains], left=1, color=colours)
    axes.set_yticks(range(len(gains)), [row.name for row, _ in gains])
    for place, (row, gain) in enumerate(gains):
        axes.text(max(gain, row.min_speedup or 1) * 1.08, place, f"{_number(gain)}x", va="center")
        if row.min_speedup is not None:
            axes.plot(row.min_speedup, place, "k|", markersize=16)
    axes.set(xscale="log", xlabel="times better than the peer (| marks the target)")
    axes.margins(x=0.12)
    figure.suptitle(title, fontsize=10)
    figure.savefig(path, dpi=110)
    return True


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _amount(value: float | None, unit: str) -> str:
    if value is None:
        return ""
    scales = _SCALES.get(unit, [(1.0, unit)])
    scale, name = next((pair for pair in scales if abs(value) >= pair[0]), scales[-1])
    return f"{_number(value / scale)} {name}".strip()


def _target(row: Row) -> str:
    parts = []
    if row.min_speedup is not None:
        parts.append(f"{row.min_speedup:g}x")
    if row.max_over_floor is not None:
        parts.append(f"within {row.max_over_floor:g}x of the floor")
    if row.max_value is not None:
        parts.append(f"at most {_amount(row.max_value, row.unit)}")
    return ", ".join(parts)
