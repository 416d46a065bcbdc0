"""A whole cluster on one machine, as `shardfeed serve` and `shardfeed.local()` run it.

Every child has a lifeline: its standard input is a pipe that only the supervisor writes to, and it ends when that
pipe closes. So the children end with the supervisor however it ends, on Linux and macOS alike. Settings and tokens
travel down the same pipe, never in arguments.

The supervisor imports only the standard library, since its start delays that of every child.
"""
