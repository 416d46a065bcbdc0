"""Handing batches over: as NumPy, CuPy, PyTorch or JAX arrays, on the CPU or on a GPU."""
