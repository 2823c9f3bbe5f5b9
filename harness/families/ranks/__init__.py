"""Runs a target on several ranks: real processes, joined by gloo on loopback."""

from .calls import Ranks

__all__ = ["Ranks"]
