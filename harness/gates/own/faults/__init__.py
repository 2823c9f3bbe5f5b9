"""Faults planted in a copy of our own code, to show that each law bites."""
