"""What fields are and what their names mean."""
