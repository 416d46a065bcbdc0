"""Remembers which content each place had when it was first split by position."""

from __future__ import annotations

import os
import tempfile
from contextlib import suppress
from pathlib import Path

from shardfeed.errors import AccessError, ConflictError
from shardfeed.v1.dataset_pb2 import Dataset
from shardfeed_services.coordinator.database import Database
from shardfeed_services.coordinator.naming import Place, list_some

_SPLITS = "shardfeed:splits"  # Place.key -> "count fingerprint"


class Splits:
    """The ledger is in Redis, or else in `folder`, which the short-lived clusters of one user share."""

    def __init__(self, db: Database, folder: Path | None) -> None:
        self._db = db
        self._folder = folder

    def record(self, dataset: Dataset, place: Place) -> None:
        """Notes a split by position. ConflictError if other content was split at this place."""
        count, _, fingerprint = self._first(place, f"{dataset.count} {dataset.fingerprint}").partition(" ")
        if fingerprint != dataset.fingerprint:
            forget = f"remove {self._file(place)}" if self._folder else f"DELETE /v1/datasets/{dataset.name}"
            raise ConflictError(
                f"{list_some(place.resolved)} was split by position when it held other content ({count} samples, "
                f"now {dataset.count}), so this split would move samples between training and validation; "
                f'pass by="key" for sides that survive growth, or by="position" to accept that, or {forget} to '
                "forget the earlier split"
            )

    def forget(self, place: Place) -> None:
        """Lets the next split at this place be the first."""
        if self._folder:
            self._file(place).unlink(missing_ok=True)
        else:
            self._db.hdel(_SPLITS, place.key)

    def _file(self, place: Place) -> Path:
        assert self._folder
        return self._folder / f"{place.key}.v1"

    def _first(self, place: Place, content: str) -> str:
        """Stores `content` unless something is stored already, and gives what is."""
        if not self._folder:
            stored = self._db.pipeline().hsetnx(_SPLITS, place.key, content).hget(_SPLITS, place.key).execute()[1]
            return str(stored.decode())
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", dir=self._folder) as draft, suppress(FileExistsError):
                draft.write(content)
                draft.flush()
                os.fsync(draft.fileno())
                os.link(draft.name, self._file(place))  # whole or not at all, and never over another
            return self._file(place).read_text()
        except OSError as error:
            raise AccessError(f"the split cannot be recorded under {self._folder}: {error.strerror}") from None
