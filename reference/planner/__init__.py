"""Oracles for token accounting, `art` pricing and splits."""
