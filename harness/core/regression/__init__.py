"""Runs a user's own pytest tests against an old and a new source."""
