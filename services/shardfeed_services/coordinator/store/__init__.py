"""What lies in Redis, apart from jobs."""
