"""All planted faults, by name. A new one is one more entry in one of the modules below."""

from . import arena, head, kernels, masked, planner

FAULTS = {
    fault.name: fault
    for fault in (*arena.FAULTS, *head.FAULTS, *kernels.FAULTS, *masked.FAULTS, *planner.FAULTS)
}
