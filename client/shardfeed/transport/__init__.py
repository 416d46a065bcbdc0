"""Gets rows from workers: routing, failover, shared memory and framing."""
