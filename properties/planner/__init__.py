"""The planner laws. Importing a module registers its laws."""

from . import accounting, admission, inactive, pricing, waves

__all__ = ["accounting", "admission", "inactive", "pricing", "waves"]
