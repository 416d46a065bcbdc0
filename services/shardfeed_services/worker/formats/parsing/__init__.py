"""Parsers that several formats share, or that know nothing of indexes."""
