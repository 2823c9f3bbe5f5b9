"""All planted faults, by name. A new one is one more entry in one of the files beside this one."""

from . import arena, kernels, masked, planner

FAULTS = {fault.name: fault for fault in (*arena.FAULTS, *kernels.FAULTS, *masked.FAULTS, *planner.FAULTS)}
