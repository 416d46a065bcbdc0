"""The constants that the client and the services must agree on."""

# Of one Read.
MAX_REQUEST_ROWS = 1 << 20
MAX_REPLY_BYTES = 1 << 30
# Each block of a reply starts at a multiple of this.
BLOCK_ALIGNMENT = 64

# Of a pickled function with all that it holds. Each process that runs it has a copy.
MAX_CODE_BYTES = 512 << 20

MAX_BAD_IN_A_ROW = 100
# The samples whose contents a split's record may hold, to know them again.
MAX_READ_WITNESSES = 256

# A trainer that waits for less of its time than this would gain little from faster data.
WAITING_SHARE = 0.05
BOTTLENECKS = ("trainer", "disk", "decoding", "network", "workers")

IN_WORKER = "SHARDFEED_IN_WORKER"
"""The environment variable that is set in a worker, and so in the processes that run users' code for it."""
