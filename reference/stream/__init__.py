"""The oracle of the stream family."""
