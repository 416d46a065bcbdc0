"""Seeded random faults over several ranks and workers. `python -m tests.chaos --help` says how to run it."""
