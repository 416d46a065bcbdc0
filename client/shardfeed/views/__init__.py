"""Views: pure maps from positions to the samples of datasets."""
