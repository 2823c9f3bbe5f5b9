"""Runs NeMo and ART from their own files, without installing them."""
