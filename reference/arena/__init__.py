"""Oracles for phrase trees, their scores and their storage."""
