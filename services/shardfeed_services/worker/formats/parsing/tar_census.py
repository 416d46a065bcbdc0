"""What is usual in a tar whose samples differ."""

from __future__ import annotations

import re
from array import array
from collections import Counter
from collections.abc import Collection, Iterator, Mapping

import numpy as np

from shardfeed_services.worker.formats.parsing.members import Sample
from shardfeed_services.worker.index.writer import MAX_FIELDS

Keyed = tuple[bytes, Sample]

_NUMBERED = re.compile(r"(\d+)\.")
_FEW_VIEWS = 4


def plain_key(key: bytes) -> bytes:
    """To tar, `./a` and `a` are one name."""
    return key.removeprefix(b"./")


def may_be_keys(fields: Collection[str], samples: int = 1) -> bool:
    """Whether all start with a number, as "7.jpg" of "cat.7.jpg" does, and the numbers outnumber the samples."""
    numbers = {found[1] if (found := _NUMBERED.match(name)) else None for name in fields}
    return None not in numbers and len(numbers) > max(samples, _FEW_VIEWS)


class Census:
    """How many samples have each set of fields. A field that half of them have is usual."""

    def __init__(self, samples: Iterator[Keyed]) -> None:
        self.kinds: Counter[frozenset[str]] = Counter()
        self._keys = array("q")
        for key, sample in samples:
            self.kinds[frozenset(sample)] += 1
            self._keys.append(hash(plain_key(key)))
        self._total()

    def rename(self, names: Mapping[str, str]) -> None:
        kinds, self.kinds = self.kinds, Counter()
        for kind, count in kinds.items():
            self.kinds[frozenset(names.get(name, name) for name in kind)] += count
        self._total()

    @property
    def has_universal(self) -> bool:
        return self.count in self.fields.values()

    @property
    def has_dotted(self) -> bool:
        return any(self.split(name)[0] for name in self.fields)

    @property
    def may_have_updates(self) -> bool:
        return len(self.kinds) > 1 and len(np.unique(self._keys)) < len(self._keys)

    @property
    def may_have_keys_for_fields(self) -> bool:
        numbered = [kind for kind in self.kinds if any(map(_NUMBERED.match, kind))]
        fields = frozenset[str]().union(*numbered)
        return bool(fields & self.usual) and may_be_keys(fields, sum(self.kinds[kind] for kind in numbered))

    def is_rare(self, name: str) -> bool:
        return self.fields[name] <= max(1, self.count // 1000)

    def split(self, name: str) -> tuple[str, str]:
        """What of a field's name belongs to the key, and the rest."""
        if name not in self.usual:
            parts = name.split(".")
            for at in range(1, len(parts)):
                if ".".join(parts[at:]) in self.usual:
                    return ".".join(parts[:at]), ".".join(parts[at:])
            if not self.usual and (at := len(parts) - 1 - (parts[-1] == "gz")) > 0:
                return ".".join(parts[:at]), ".".join(parts[at:])
        return "", name

    def _total(self) -> None:
        self.count = self.kinds.total()
        self.fields: Counter[str] = Counter()
        for kind, count in self.kinds.items():
            self.fields.update(dict.fromkeys(kind, count))
        self.commonest = max(self.kinds, key=lambda kind: (self.kinds[kind], len(kind)), default=frozenset())
        # Names that make too many fields to serve are numbers or hashes, as in "cat.1.jpg".
        usual = {name for name, count in self.fields.items() if 2 * count + ("." not in name) > self.count}
        self.usual = usual if len(usual) <= MAX_FIELDS else set()
