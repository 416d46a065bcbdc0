"""The coordinator, the worker and the commands that run them."""
