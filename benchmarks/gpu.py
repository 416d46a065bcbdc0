"""Samples/s onto a GPU, and the share of its time that a trainer stalls, beside a torch DataLoader with pin_memory.

Both deliver torch tensors of the stored dtype. On jpeg, Shardfeed's decoded images are cached.
"""

import importlib.util

from benchmarks import command, report, workloads
from benchmarks.entry import Entry
from benchmarks.race import race
from benchmarks.report import Figure, Target


def main() -> None:
    flags = command.parser(__doc__, seconds=1, rounds=3, workload=workloads.NAMES, contestant=["shardfeed", "torch"])
    flags.add_argument("--device", default="cuda", help="cuda, cuda:N, or cpu to try the benchmark itself")
    flags.add_argument("--step-ms", type=float, default=20, help="the trainer's work on a batch; default: 20")
    options = flags.parse_args()
    device = options.device
    if not importlib.util.find_spec("torch"):
        raise SystemExit("error: this needs torch; install a CUDA build of it")
    import torch

    from benchmarks.trainer import Trainer

    if device != "cpu" and not torch.cuda.is_available():
        raise SystemExit(f"error: torch {torch.__version__} finds no GPU; run this on a machine that has one")
    options.device_name = device if device == "cpu" else torch.cuda.get_device_name(device)
    trainer = Trainer(device, options.step_ms / 1000)
    with command.recorded("gpu", options) as rows:
        stalls = []
        for name in options.workload:
            ours = {"device": device, "framework": "torch", "cached": name == "jpeg"}
            entries = [Entry("shardfeed", "ours", ours, trainer)]
            for workers in sorted({0, command.CPUS // 4, command.CPUS // 2, command.CPUS}):
                entries.append(Entry("torch", "torch_loader", {"workers": workers, "device": device}, trainer))
            entries = [entry for entry in entries if entry.name in options.contestant]
            results = race(command.workload(name, options), entries, options.rounds, options.seconds)
            rows += report.compare(name, results, {"shardfeed": Target(["torch"], 2)})
            for who, result in results.items():
                if not result.error:
                    limit = {"at_most": 1} if who == "shardfeed" else {}
                    stalls.append(Figure(f"{name}, {who}", 100 * result.median("stall"), "%", **limit))
        report.print_table(rows, f"samples/s on {options.device_name}")
        rows += report.list_figures("stall", lambda: stalls)


if __name__ == "__main__":
    main()
