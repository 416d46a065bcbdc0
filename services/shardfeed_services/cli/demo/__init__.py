"""`shardfeed demo`: a small dataset, a small model, and the two ranks that train it."""
