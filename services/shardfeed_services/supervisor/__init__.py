"""A whole cluster on one machine, as `shardfeed serve` and `shardfeed.local()` run it.

Every child has a lifeline (`runtime/lifeline.py`), so the children end with the supervisor however it ends.
The supervisor imports no heavy library, since its start delays that of every child.
"""
