"""Makes the pieces of `derive` and `with_columns`."""
