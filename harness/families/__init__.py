"""`Gate` and its decorators, and the code that turns a family's plain data into tensors."""
