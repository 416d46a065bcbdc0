"""A loader: its options, its position, and the session that drives each batch through the four stages."""
