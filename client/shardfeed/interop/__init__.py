"""Arrays in other libraries and on other devices: PyTorch, JAX and CuPy, none imported until it is asked for."""
