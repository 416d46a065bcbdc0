"""Users' own transforms, and the processes that run them."""
