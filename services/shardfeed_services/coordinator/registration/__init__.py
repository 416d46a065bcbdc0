"""From a path to a recorded dataset: survey, scans, shards."""
