"""A function that leaves a record of the samples that it was called on."""

import pyarrow
import pyarrow.parquet

from shardfeed import transforms as T


def write_texts(path, numbers):
    pyarrow.parquet.write_table(pyarrow.table({"n": list(numbers)}), path)


class Counted:
    """While `gate` exists, the function waits at the sample 130."""

    def __init__(self, folder):
        self._log, self.gate = folder / "calls.log", folder / "gate"
        self._first = None

    def derive(self, data, factor=2):
        log, gate = str(self._log), str(self.gate)

        def multiply(sample):
            import os
            import time

            with open(log, "a") as stream:
                print(sample["n"], file=stream)
            while sample["n"] == 130 and os.path.exists(gate):
                time.sleep(0.02)
            return {"made": factor * sample["n"]}

        self._first = int(data[0]["n"])
        return data.derive([T.Map(multiply, fields="n")], version="1")

    def seen(self):
        return set(map(int, self._log.read_text().split())) if self._log.exists() else set()

    def calls(self):
        """Since the last time. The first sample alone, which every `derive` tries, does not count."""
        seen = self.seen()
        self._log.unlink(missing_ok=True)
        return set() if seen == {self._first} else seen
