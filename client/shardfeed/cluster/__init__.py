"""What a process holds of a cluster: its connections, the routes to workers, and the memory that they share."""
