"""Samples/s of Shardfeed beside its tuned peers, with a warm page cache and a consumer that does nothing.

On jpeg, `shardfeed` and `shardfeed-grpc` have their decoded images cached. `shardfeed-first` and
`shardfeed-grpc-first` time a whole first epoch on a new cluster. The data takes about 10 GB.
"""

import functools

from benchmarks import command, report, timing, workloads
from benchmarks.entry import Entry
from benchmarks.race import race
from benchmarks.report import Target

SAME_HOST_PEERS = ["torch", "dali", "tf.data"]
NETWORK_PEERS = ["tf.data-service"]
CONTESTANTS = ["shardfeed", "shardfeed-grpc", *SAME_HOST_PEERS, *NETWORK_PEERS]


def entries(contestant: str, jpeg: bool) -> list[Entry]:
    cpus = command.CPUS
    # More threads always help with decoding, but can cost more than they give when rows are only copied.
    threads = [cpus] if jpeg else sorted({1, cpus})
    match contestant:
        case "torch":
            workers = sorted({cpus, cpus + 1} if jpeg else {0, cpus // 2, cpus})
            return [Entry(contestant, "torch_loader", {"workers": count}) for count in workers]
        case "dali":
            return [Entry(contestant, "dali", {"threads": count}) for count in threads]
        case "tf.data":
            return [Entry(contestant, "tf_data", {"threads": count}) for count in threads]
        case "tf.data-service":
            return [Entry(contestant, "tf_data", {"threads": count, "service": True}) for count in threads]
    options = {"transport": "grpc"} if contestant == "shardfeed-grpc" else {}
    if not jpeg:
        return [Entry(contestant, "ours", options)]
    first = Entry(f"{contestant}-first", "ours", options, timing.whole_epoch, fresh=True)
    return [first, Entry(contestant, "ours", options | {"cached": True})]


def targets(jpeg: bool) -> dict[str, Target]:
    same_host, network = (functools.partial(Target, peers) for peers in (SAME_HOST_PEERS, NETWORK_PEERS))
    return {
        "shardfeed": same_host(3 if jpeg else 2),
        "shardfeed-first": same_host(1.2),
        "shardfeed-grpc": network(2),
        "shardfeed-grpc-first": network(1.2),
    }


def main() -> None:
    flags = command.parser(__doc__, seconds=0.5, rounds=5, workload=workloads.NAMES, contestant=CONTESTANTS)
    options = flags.parse_args()
    with command.recorded("throughput", options) as rows:
        for name in options.workload:
            jpeg = name == "jpeg"
            field = [entry for contestant in options.contestant for entry in entries(contestant, jpeg)]
            # A peer makes few batches of JPEGs a second, so those rounds are longer.
            results = race(command.workload(name, options), field, options.rounds, options.seconds * (2 if jpeg else 1))
            rows += report.compare(name, results, targets(jpeg))
        report.print_table(rows)
        report.draw(rows, options.out / "throughput.svg")


if __name__ == "__main__":
    main()
