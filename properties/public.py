"""The public names. Importing the families registers their laws."""

from . import arena as arena
from . import masked as masked
from . import planner as planner
from . import pool as pool
from . import stream as stream
from .arena.cases import Form, PhraseList
from .arena.protocol import Arena, ArenaSubject, Batch, Built, Full, Layout, Slot, Table
from .expect import Violation
from .kit.inputs import PerRow, PerToken
from .law import LAWS, Law, Scope
from .masked.protocol import Total
from .planner.cases import CHECKPOINTS, Setup
from .planner.protocol import Admission, Placement, Plan, Planner, PlannerSubject, Refused, Wave
from .pool.protocol import Member

__all__ = [
    "CHECKPOINTS",
    "LAWS",
    "Admission",
    "Arena",
    "ArenaSubject",
    "Batch",
    "Built",
    "Form",
    "Full",
    "Law",
    "Layout",
    "Member",
    "PerRow",
    "PerToken",
    "PhraseList",
    "Placement",
    "Plan",
    "Planner",
    "PlannerSubject",
    "Refused",
    "Scope",
    "Setup",
    "Slot",
    "Table",
    "Total",
    "Violation",
    "Wave",
]
