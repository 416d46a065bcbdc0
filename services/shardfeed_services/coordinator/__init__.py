"""The coordinator: registers datasets, assigns shards to workers and keeps the record of jobs, all in Redis."""
