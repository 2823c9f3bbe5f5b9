"""The planner laws. Importing a module registers its laws."""

from . import accounting, admission, calibration, inactive, pricing, waves

__all__ = ["accounting", "admission", "calibration", "inactive", "pricing", "waves"]
