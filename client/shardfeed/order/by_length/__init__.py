"""Orders that go by the lengths of samples: buckets, budgets and packing."""
