"""The datasets that a worker holds: finding their sources, and keeping their indexes."""
