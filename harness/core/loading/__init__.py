"""Imports a gate, and under it the subject. All of this runs in the subject's own process."""
