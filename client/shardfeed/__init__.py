"""Shardfeed serves the datasets that you already have to your training jobs."""
