"""From a request's sample ids to its reply."""
