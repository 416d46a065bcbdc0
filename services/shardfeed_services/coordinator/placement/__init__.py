"""Which worker serves which shard."""
