"""Delivery to a GPU, with CuPy."""
