"""The mistakes that `bystander mutate` plants: those that the families' laws are there to catch."""
