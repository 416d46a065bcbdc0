"""`Feed.from_dataset`: makes a view of a dataset object that the user already has."""
