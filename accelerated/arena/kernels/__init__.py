"""The Triton kernels. Names starting with `p_` are pointers, and compile-time constants are capitals.

Triton 3.6's interpreter cannot `range` over a run-time value, so every such loop is a `while`.
"""
