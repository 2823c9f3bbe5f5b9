"""All planted faults, by name. A new one is one more entry in `arena.py`, `kernels.py` or `planner.py`."""

from . import arena, kernels, planner

FAULTS = {fault.name: fault for fault in (*arena.FAULTS, *kernels.FAULTS, *planner.FAULTS)}
