"""The memory planner: packs shared prefixes, prices them, and admits, splits or refuses."""

from .accounting import ModelShape, Request
from .admission import Admission, AdmissionError
from .packing import PackedGroup, Plan
from .planner import Planner
from .pricing import Cost
from .ranks import RankError
from .waves import Wave

__all__ = [
    "Admission",
    "AdmissionError",
    "Cost",
    "ModelShape",
    "PackedGroup",
    "Plan",
    "Planner",
    "RankError",
    "Request",
    "Wave",
]
