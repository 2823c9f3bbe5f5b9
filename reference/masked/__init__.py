"""The oracle of the masked family."""
