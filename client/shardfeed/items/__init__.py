"""The items of a user's dataset: how they become fields, and how they get their form back. Nothing here unpickles."""
