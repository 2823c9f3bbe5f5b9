"""Turns what the user typed into files on disk."""
