"""The one way to a user's files."""
