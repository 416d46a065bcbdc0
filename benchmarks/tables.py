"""Rows/s from the path of a JSONL or CSV file to the end of a first shuffled epoch, beside Hugging Face `datasets`.

Each round is a new process with an empty cache or home. Imports are not timed. Shardfeed's time includes starting its
cluster, and `shardfeed-running` leaves that out. The sum of every batch's ids and text lengths is checked. Both first
read a small file, untimed, so that what is compiled once after an installation is not measured.
"""

import csv
import json
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks import command, files, page_cache, report
from benchmarks.race import Result
from benchmarks.report import Target

BATCH_SIZE = 256
ROWS, FEWEST_ROWS = 400_000, 1000
TARGETS = dict.fromkeys(["shardfeed", "shardfeed-running"], Target(["datasets"], 2))
# How `datasets` shuffles: by an index over its Arrow file, by rewriting that file, or over a copy in memory.
PEER_VARIANTS = ["indices", "flattened", "in-memory"]


def write(folder: Path, count: int) -> None:
    """Documents of about 900 bytes, with line breaks, quotes and accents."""
    rng = np.random.default_rng(0)
    letters = np.array(list("etaoinshrdlucmfwyp"))
    words = ["".join(rng.choice(letters, size)) for size in rng.integers(1, 10, 500)] + ["end.\n", '"so",', "café"] * 3
    corpus = " ".join(rng.choice(words, 1_000_000))
    starts, sizes = rng.integers(0, len(corpus) - 2000, count), rng.integers(100, 1700, count)
    with (folder / "data.jsonl").open("w") as lines, (folder / "data.csv").open("w", newline="") as sheet:
        table = csv.DictWriter(sheet, ["id", "text", "label", "score"])
        table.writeheader()
        for id, (start, size) in enumerate(zip(starts.tolist(), sizes.tolist(), strict=True)):
            row = {"id": id, "text": corpus[start : start + size], "label": id % 7, "score": id % 1000 / 8}
            table.writerow(row)
            print(json.dumps(row), file=lines)
    (folder / "checksum").write_text(str(count * (count - 1) // 2 + sizes.sum()))


def checksum(batches) -> int:
    return sum(int(np.sum(batch["id"])) + sum(map(len, batch["text"])) for batch in batches)


def ours(path: Path, scratch: str, variant: str) -> tuple[int, dict[str, float]]:
    os.environ["SHARDFEED_HOME"] = scratch
    import shardfeed

    start = time.perf_counter()
    with shardfeed.local() as feed:
        running = time.perf_counter()
        total = checksum(feed.register(path).loader(BATCH_SIZE, shuffle=True))
        end = time.perf_counter()
    return total, {"shardfeed": end - start, "shardfeed-running": end - running}


def peer(path: Path, scratch: str, variant: str) -> tuple[int, dict[str, float]]:
    os.environ.update(HF_HOME=scratch, HF_DATASETS_OFFLINE="1", HF_HUB_OFFLINE="1")
    import datasets

    datasets.disable_progress_bars()
    read = datasets.Dataset.from_csv if path.suffix == ".csv" else datasets.Dataset.from_json
    start = time.perf_counter()
    data = read(str(path), cache_dir=scratch, keep_in_memory=variant == "in-memory").shuffle(seed=0)
    total = checksum((data.flatten_indices() if variant == "flattened" else data).iter(BATCH_SIZE))
    return total, {"datasets": time.perf_counter() - start}


def in_new_process(run, path: Path, variant: str) -> tuple[int, dict[str, float]]:
    fresh = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    with tempfile.TemporaryDirectory(dir=path.parents[1]) as scratch, fresh:
        return fresh.submit(run, path, scratch, variant).result()


def measure(path: Path, count: int, rounds: int) -> dict[str, Result]:
    """The peer goes on with whichever variant was fastest in the first round."""
    results: dict[tuple[str, str], Result] = {}
    entries = [(ours, ""), *((peer, each) for each in PEER_VARIANTS)]
    for _ in range(rounds):
        for run, variant in entries:
            total, seconds = in_new_process(run, path, variant)
            for name, each in seconds.items():
                result = results.setdefault((name, variant), Result(variant))
                result.rounds.append({"rate": count / each})
                if total != int((path.parent / "checksum").read_text()):
                    result.error = "its batches are not the rows that were written"
        best = max(PEER_VARIANTS, key=lambda each: results["datasets", each].median())
        entries = [(ours, ""), (peer, best)]
    return {name: result for (name, variant), result in results.items() if variant in ("", best)}


def main() -> None:
    options = command.parser(__doc__, seconds=0, rounds=1, workload=["jsonl", "csv"]).parse_args()
    count = max(int(ROWS * options.scale), FEWEST_ROWS)
    with command.recorded("tables", options) as rows:
        folder = files.once(options.data / f"tables-{count}", lambda folder: write(folder, count))
        small = files.once(options.data / f"tables-{FEWEST_ROWS}", lambda folder: write(folder, FEWEST_ROWS))
        for name in options.workload:
            for run in (ours, peer):
                in_new_process(run, small / f"data.{name}", PEER_VARIANTS[0])
            page_cache.fill([folder / f"data.{name}"])
            rows += report.compare(name, measure(folder / f"data.{name}", count, options.rounds), TARGETS)
        report.print_table(rows)


if __name__ == "__main__":
    main()
