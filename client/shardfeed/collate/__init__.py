"""The third stage of a batch: fetched rows become padded or packed arrays."""
