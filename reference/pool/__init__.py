"""The oracle of the pool family."""
