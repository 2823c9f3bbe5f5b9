"""The half of the engine that runs in the subject's processes. It is reached only through `Process`."""
