"""Owns datasets, shard assignments, jobs and epoch seeds. It is off the data path."""
