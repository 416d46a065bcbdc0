"""Checks of splits and mixes that have to read samples, which the pure views cannot do."""
