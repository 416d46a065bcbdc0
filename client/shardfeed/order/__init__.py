"""Which samples each rank gets at each step: pure integer arithmetic, with no server, clock or random generator.

The order is a stored format. A checkpoint written today must mean the same samples in every later release, so a change
to any constant or rule in this package needs a new `checkpoint.VERSION`.
"""
