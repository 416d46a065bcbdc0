"""Samples/s over a first epoch that comes from the disk, beside the torch DataLoader.

Each round starts its contestant anew and drops the data from the page cache. It ends with the epoch, or after
`--seconds`. In a virtual machine, the host may still have the data cached.
"""

from functools import partial

from benchmarks import command, page_cache, report, timing
from benchmarks.entry import Entry
from benchmarks.race import race
from benchmarks.report import Target

_cold = partial(Entry, measure=timing.from_the_start, fresh=True, prepare=page_cache.drop)
ENTRIES = [
    _cold("shardfeed", "ours"),
    _cold("shardfeed-blocks", "ours", {"shuffle": "blocks"}),
    # Workers that wait for a disk need no core each.
    *(
        _cold("torch", "torch_loader", {"workers": workers, "readahead": readahead})
        for workers, readahead in [(0, True), (command.CPUS, True), (4 * command.CPUS, False)]
    ),
]
TARGETS = dict.fromkeys(["shardfeed", "shardfeed-blocks"], Target(["torch"], 2))


def main() -> None:
    choices = {"workload": ["tokens", "small", "large"], "contestant": [*TARGETS, "torch"]}
    options = command.parser(__doc__, seconds=5, rounds=3, **choices).parse_args()
    entries = [entry for entry in ENTRIES if entry.name in options.contestant]
    with command.recorded("cold", options) as rows:
        for name in options.workload:
            results = race(command.workload(name, options), entries, options.rounds, options.seconds)
            rows += report.compare(name, results, TARGETS)
        report.print_table(rows)


if __name__ == "__main__":
    main()
