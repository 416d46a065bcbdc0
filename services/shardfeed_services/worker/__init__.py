"""Scans files into indexes, then reads, decodes and pads their rows."""
