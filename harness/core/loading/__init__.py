"""Imports a gate, and under it the subject. Most of this runs in the subject's own process."""
