"""The Triton kernels. Names starting with `p_` are pointers, and compile-time constants are capitals.

Triton reads an annotation as the type to compile for, so only constants and launch integers have one.
Nor can pyright follow its compile-time values, so each file turns off the checks that they trip.
Triton 3.6's interpreter cannot `range` over a run-time value, so every such loop is a `while`.
"""
