class Fault: ...


FAULTS = {}
