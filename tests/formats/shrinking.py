"""A plugin format whose file is cut just after it has been mapped."""

import os

from shardfeed_services.worker.formats.base import Format


class Shrinking(Format):
    name = "shrinking"

    def recognises(self, probe, options):
        return False

    def scan(self, path, options, out):
        with out.open(path) as file:
            memory = file.map()
            os.truncate(path, 0)
            out.note(f"the bytes sum to {memory.sum()}")


FORMATS = [Shrinking()]
