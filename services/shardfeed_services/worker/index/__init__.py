"""Where each field of each sample lies: written by a scan, kept on disk, and merged for each dataset."""
