"""The one way to a user's files. `base` says what a storage is, and `files` picks the one for a path."""
