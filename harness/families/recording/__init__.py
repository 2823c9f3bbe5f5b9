"""Records a call operator by operator, so that the cause of a finding can be worked out."""

from .recorder import Recorder

__all__ = ["Recorder"]
