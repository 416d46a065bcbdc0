"""Small datasets for the examples, written once under ./example-data. With your own data you do not need this file."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from filelock import FileLock


def images() -> Path:
    """503 noisy copies of ten 3 x 8 x 8 patterns: `image` and `label`."""

    def write(path: Path) -> None:
        random = np.random.default_rng(0)
        label = random.integers(0, 10, 503)
        image = random.integers(96, 160, (10, 3, 8, 8))[label] + random.integers(-96, 96, (503, 3, 8, 8))
        np.savez(path, image=image.astype(np.uint8), label=label)

    return _once("images.npz", write)


def dialogues() -> Path:
    """301 prompts, each with an answer that counts upwards: `input_ids`, `attention_mask` and `labels`."""

    def write(path: Path) -> None:
        import pyarrow

        random, rows = np.random.default_rng(0), []
        for _ in range(301):
            prompt = random.integers(1, 40, random.integers(2, 20)).tolist()
            answer = list(range(prompt[-1] + 1, prompt[-1] + random.integers(3, 20)))
            tokens = prompt + answer
            rows.append({"input_ids": tokens, "attention_mask": [1] * len(tokens), "labels": [-100] * len(prompt)})
            rows[-1]["labels"] += answer
        table = pyarrow.Table.from_pylist(rows)
        with pyarrow.ipc.new_stream(str(path), table.schema) as writer:
            writer.write_table(table)

    return _once("dialogues.arrow", write)


def _once(name: str, write: Callable[[Path], None]) -> Path:
    folder = Path("example-data").absolute()
    folder.mkdir(exist_ok=True)
    with FileLock(folder / "lock"):  # all ranks come here at once
        if not (folder / name).exists():
            (folder / ".gitignore").write_text("*\n")
            write(folder / f"draft-{name}")
            (folder / f"draft-{name}").replace(folder / name)
    return folder / name
