"""Jobs: their seeds, the checks that keep ranks in step, and the record of what they read."""
