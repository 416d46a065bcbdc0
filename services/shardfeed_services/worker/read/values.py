"""One request's access to stored values. No row is given out unless its file was unchanged before and after."""

from __future__ import annotations

import errno
import os
import re
import time
from collections.abc import Callable, Iterator
from itertools import pairwise, starmap
from typing import Any

import numpy as np

from shardfeed.arrays import Array, Bools, Ints
from shardfeed.errors import BusyError, DataError, UnavailableError
from shardfeed.schema.nulls import gives_nulls, with_advice
from shardfeed.v1.dataset_pb2 import Field
from shardfeed.v1.worker_pb2 import BadSample
from shardfeed_services.runtime.os_errors import may_pass
from shardfeed_services.worker.index.escapes import unescape, unescape_at
from shardfeed_services.worker.index.guard import FileGuard, Uncompared
from shardfeed_services.worker.index.reader import Index
from shardfeed_services.worker.read.gather import gather
from shardfeed_services.worker.read.reply import LocatedRows
from shardfeed_services.worker.storage import mappings
from shardfeed_services.worker.storage.addresses import address_of
from shardfeed_services.worker.storage.base import File
from shardfeed_services.worker.storage.files import storage_of
from shardfeed_services.worker.storage.sigbus import Mapping
from shardfeed_services.worker.transforms.plugins.functions import RAISED

# A file that holds one value and no more than this is that sample: it is not mapped, and losing it is a bad sample.
_HEADER_BYTES = 4096
# At a time, so that its memory is reused rather than taken from the kernel.
_UNESCAPED_BYTES = 1 << 20


class Access:
    """The files that a request relies on, and its bad rows."""

    def __init__(self, mapped: mappings.Mappings, reserve: Callable[[int], None]) -> None:
        self.mapped = mapped
        self.reserve = reserve
        self.bad: dict[int, BadSample] = {}
        self.failure = ""
        """What is wrong with a file or folder that holds more than one sample, if a read of it has failed."""
        self.disk_seconds = 0.0
        self._files: dict[tuple[FileGuard, int], File] = {}
        self._mappings: list[tuple[File, Mapping]] = []

    def rely_on(self, guard: FileGuard, number: int, file: File) -> File:
        """Checks a file now, and again in `confirm`. Gives it as it is now."""
        if (guard, number) not in self._files:
            self._files[guard, number] = guard.check(number, file)
        return self._files[guard, number]

    def map(self, file: File) -> Array | None:
        """The bytes of a file that is relied on, or None if it is not to be mapped."""
        if (mapping := self.mapped.get(file)) is None:
            return None
        self._mappings.append((file, mapping))
        return mapping.memory

    def confirm(self) -> None:
        """Raises unless all that has been read is what was registered."""
        if self.failure:
            raise DataError(self.failure)
        for (guard, number), file in self._files.items():
            file.expect(guard.check(number, file))  # another version holds the same now, but may not have done
        for file, mapping in self._mappings:
            if mapping.spoiled:
                raise UnavailableError(f"{file.path} could not be read in full; check its disk or mount")


class StoredValues:
    """One field of some samples, in the dataset's dtype. A null that the field can give is no bad row."""

    def __init__(self, access: Access, index: Index, field: Field, ids: Ints) -> None:
        self._access = access
        self._index = index
        self._field = field
        self._ids = ids
        self._files, self._offsets, self._sizes, shapes = index.locate(field.name, ids)
        self._dtype: np.dtype[Any] = np.dtype(field.dtype if field.kind == Field.ARRAY else np.uint8)
        if field.kind != Field.ARRAY:
            shapes = self._sizes[:, None]
        self._shapes: Ints = np.array([field.shape], np.int64) if shapes is None else shapes
        self._stored_dtypes = index.dtypes(field.name, ids)
        self._escapes = index.escapes(field.name, ids)
        self._nulls: Bools | None = None
        self._memory: dict[int, Array] = {}
        self._unmapped: dict[int, File] = {}
        self._singles: set[int] = set()

    def lengths(self) -> Ints:
        """Each sample's first dimension, or its size if it is no array; -1 for a bad one or a null."""
        if not self._shapes.shape[1]:
            raise ValueError(f"{self._field.name!r} is a scalar, which has no length")
        lengths = np.where(self._sizes < 0, -1, self._shapes[:, 0])
        if self._escapes is not None and (rows := (self._escapes > 0) & (lengths > 0)).any():
            for part in map(np.flatnonzero(rows).__getitem__, _stretches(lengths[rows], 4 * _UNESCAPED_BYTES)):
                text = StoredValues(self._access, self._index, self._field, self._ids[part])
                text.open(cached=False)
                lengths[part] = text.rows(kept=False).sizes
        return lengths

    def cut(self, starts: Ints | int, lengths: Ints | int) -> None:
        """Narrows each row to a stretch of its first dimension, as far as it reaches."""
        shapes = np.array(np.broadcast_to(self._shapes, (len(self._ids), self._shapes.shape[1])))
        starts = np.minimum(starts, shapes[:, 0])
        shapes[:, 0] = np.minimum(lengths, shapes[:, 0] - starts)
        stride = shapes[:, 1:].prod(1) * self._dtype.itemsize
        for dtype, rows in self._narrower():
            stride[rows] = stride[rows] // self._dtype.itemsize * dtype.itemsize
        self._offsets = self._offsets + starts * stride
        self._sizes = np.where(self._sizes < 0, -1, shapes[:, 0] * stride)
        self._shapes = shapes

    def open(self, cached: bool) -> None:
        """Checks and maps the files, notes the bad rows, and starts the disk on the others.

        A file that is one sample is checked as it is read, unless its row may come from a cache instead.
        """
        index, access, files = self._index, self._access, self._files
        witnesses = {number: index.file(number) for number in index.witnesses(self._ids)}
        index.guard.confine(witnesses)
        for number, file in witnesses.items():
            access.rely_on(index.guard, number, file)
        rows = None
        if self._sizes.min() <= 0:
            self._note_absent()
            rows = np.flatnonzero(self._sizes > 0)
            files = files[rows]
        if not len(files):
            return
        numbers, firsts = (files[:1], [0]) if (files == files[0]).all() else np.unique(files, return_index=True)
        sizes = self._sizes[firsts if rows is None else rows[firsts]].tolist()
        own = len(index.dataset.fields)  # the first files are the index's, and are never one sample
        many = index.file_count > own + 1
        found = dict(zip(numbers.tolist(), index.files(numbers.astype(np.int64)), strict=True))
        index.guard.confine(found)
        for (number, file), size in zip(found.items(), sizes, strict=True):
            if many and number >= own and file.size - size < _HEADER_BYTES:
                self._singles.add(number)
            elif (memory := access.map(file := access.rely_on(index.guard, number, file))) is not None:
                self._memory[number] = memory
                continue
            self._unmapped[number] = file
        if self._singles and (cached or access.mapped.cold):
            self._check_singles(announce=access.mapped.cold)
        if access.mapped.cold and self._memory:
            addresses = self._addresses()
            access.mapped.announce(addresses[addresses > 0], self._sizes[addresses > 0], self._field.total_bytes)

    def rows(self, kept: bool = True) -> LocatedRows:
        """All the values. Those of bad rows must not be touched, and it may find more rows that are bad.

        Unless they are `kept` until the reply, no memory is reserved for unescaping them.
        """
        addresses, loaded = self._addresses(), []
        if self._unmapped:
            rows = np.flatnonzero((addresses == 0) & (self._sizes > 0))
            self._access.reserve(int(self._sizes[rows].sum()))
            with self._access.mapped.turn():
                for row in rows.tolist():
                    try:
                        loaded.append(self._bytes(row))
                        addresses[row] = address_of(loaded[-1])
                    except (DataError, UnavailableError) as error:
                        self._note_unread(row, error)
        sizes, shapes = self._sizes, self._shapes
        if self._escapes is not None:
            sizes, texts = np.where(addresses > 0, sizes, 0), []
            self._access.reserve(kept * int(sizes.sum()))
            for part in _stretches(sizes, _UNESCAPED_BYTES):
                text, bounds = unescape_at(addresses[part], sizes[part], self._escapes[part])
                addresses[part], sizes[part] = address_of(text) + bounds[:-1], np.diff(bounds)
                texts.append(text)
            shapes, loaded = sizes[:, None], texts
        for dtype, rows in self._narrower():
            rows, sizes = rows[addresses[rows] > 0], sizes.copy()
            loaded.append(self._widened(addresses[rows], sizes[rows], dtype))
            sizes[rows] = sizes[rows] // dtype.itemsize * self._dtype.itemsize
            addresses[rows] = address_of(loaded[-1]) + sizes[rows].cumsum() - sizes[rows]
        if self._nulls is not None and self._field.kind == Field.ARRAY:
            loaded.append(np.full(1, np.nan, self._dtype))
            addresses[self._nulls], sizes = address_of(loaded[-1]), np.where(self._nulls, self._dtype.itemsize, sizes)
        elif self._nulls is not None:
            shapes = np.stack([~self._nulls, sizes], 1)  # each row is a list of one string of bytes, or of none
        return LocatedRows(addresses, sizes, shapes, self._dtype, (self._memory, loaded), self._field.channels_last)

    def value(self, row: int) -> Array:
        """One value, read-only, or a DataError once the row has been rejected. It may be called on any thread."""
        if self._nulls is not None and self._nulls[row]:
            return np.array(np.nan, self._dtype) if self._field.dtype else np.empty((0, 0), np.uint8)
        try:
            if self._access.mapped.cold:
                wall, cpu = time.perf_counter(), time.thread_time()
                data = self._bytes(row).copy()
                self._access.disk_seconds += time.perf_counter() - wall - (time.thread_time() - cpu)
            else:
                data = self._bytes(row)
        except (DataError, UnavailableError) as error:
            self._note_unread(row, error)
            raise DataError(str(error)) from None
        if self._escapes is not None and self._escapes[row]:
            return unescape(data, np.array([0]), np.array([len(data)]), self._escapes[[row]])[0]
        if self._stored_dtypes is not None:
            data = data.view(self._stored_dtypes[row]).astype(self._dtype)
        return data.view(self._dtype).reshape(self._shapes[row if len(self._shapes) > 1 else 0])

    def describe(self, row: int) -> str:
        """Names a row's sample, for people."""
        sample = self._ids[row : row + 1]
        [key], path = self._index.keys(sample), self._index.source_path(int(sample[0]))
        return f"sample {sample[0]} (key {key!r} in {path})"

    def reject(self, row: int, cause: str, fault: BadSample.Fault) -> None:
        """Leaves a row out of the reply. The first cause stands."""
        if row in self._access.bad:
            return
        verdict = "could not be read" if fault == BadSample.STORAGE else f"has a bad {self._field.name!r}"
        message = f"{self.describe(row)} {'is bad' if RAISED in cause else verdict}: {cause}"
        if fault == BadSample.INDEXED and re.match(r"sample \d+ \(key ", cause):  # as derive stored it
            message = cause
        self._access.bad[row] = BadSample(
            row=row, message=message.encode(errors="backslashreplace").decode(), fault=fault
        )

    def _note_absent(self) -> None:
        """Tells the nulls from the bad rows."""
        field, absent = self._field, self._sizes < 0
        if gives_nulls(field) and absent.any():
            nulls = absent.copy()
            nulls[absent] = self._index.nulls(field.name, self._ids[absent])
            if nulls.any():
                self._nulls, self._sizes, absent = nulls, np.where(nulls, 0, self._sizes), absent & ~nulls
        for row in np.flatnonzero(absent).tolist():
            self.reject(row, with_advice(self._index.cause(field.name, int(self._ids[row])), field), BadSample.INDEXED)

    def _narrower(self) -> list[tuple[np.dtype[Any], Ints]]:
        """Each other dtype in which some of the rows are stored, with those rows."""
        if (names := self._stored_dtypes) is None:
            return []
        return [(np.dtype(name), np.flatnonzero(names == name)) for name in set(names.tolist()) - {self._field.dtype}]

    def _widened(self, addresses: Ints, sizes: Ints, dtype: np.dtype[Any]) -> Array:
        """These rows end to end, in the field's dtype."""
        count = int(sizes.sum()) // dtype.itemsize
        self._access.reserve(count * (dtype.itemsize + self._dtype.itemsize))
        values = np.empty(count, dtype)
        gather(addresses, sizes, sizes.cumsum(), False, 0, 0, 0, values.nbytes, address_of(values))
        return values.astype(self._dtype)

    def _note_unread(self, row: int, error: DataError | UnavailableError) -> None:
        """Only a lasting fault of a file that holds this sample alone is blamed on the sample."""
        if isinstance(error, BusyError):
            raise error
        fault, number = BadSample.STORAGE, self._files.item(row)
        if isinstance(error, DataError):
            source, path = self._index.source_path(int(self._ids[row])), self._unmapped[number].path
            folder = source if path.startswith(source + os.sep) else os.path.dirname(source)
            if number not in self._singles or isinstance(error, Uncompared):
                self._access.failure = str(error)
            elif not (absence := _absence(folder)):
                fault = BadSample.FILE
            elif not may_pass(absence):
                self._access.failure = (
                    f"{path} cannot be read, nor can {folder} ({absence.strerror}); mount or restore it"
                )
        self.reject(row, str(error), fault)

    def _check_singles(self, announce: bool) -> None:
        with self._access.mapped.turn():
            for number in self._singles:
                try:
                    self._use(number, mappings.announce_file) if announce else self._check(number)
                except (DataError, UnavailableError) as error:
                    for row in np.flatnonzero(self._files == number).tolist():
                        self._note_unread(row, error)

    def _bytes(self, row: int) -> Array:
        number, offset, size = self._files.item(row), self._offsets.item(row), self._sizes.item(row)
        if number in self._memory:
            return self._memory[number][offset : offset + size]
        return self._use(number, mappings.read, offset, size) if size else np.empty(0, np.uint8)

    def _use[T](self, number: int, action: Callable[..., T], *arguments: int) -> T:
        """Acts on a file that is not mapped. The guard is asked only if it is not the version that was expected."""
        try:
            return action(self._unmapped[number], *arguments)
        except (BusyError, DataError):
            return action(self._check(number), *arguments)

    def _check(self, number: int) -> File:
        file = self._unmapped[number] = self._index.guard.check(number, self._unmapped[number])
        return file

    def _addresses(self) -> Ints:
        """Where each row lies in a mapping, or 0. A row that would end outside its file is refused here."""
        if not self._memory:
            return np.zeros(len(self._ids), np.int64)
        numbers = np.array(list(self._memory))
        at = 0 if len(numbers) == 1 else np.minimum(numbers.searchsorted(self._files), len(numbers) - 1)
        bases, limits = np.array([(address_of(memory), len(memory)) for memory in self._memory.values()]).T[:, at]
        mapped = (numbers[at] == self._files) & (self._sizes > 0)
        if (mapped & ((self._offsets < 0) | (self._offsets + self._sizes > limits))).any():
            raise DataError(f"the index of {self._index.dataset.name!r} is damaged; delete it and register it again")
        return np.where(mapped, bases + self._offsets, 0)


def _stretches(sizes: Ints, size: int) -> Iterator[slice]:
    """Cuts rows into stretches of about this size."""
    cuts = np.flatnonzero(np.diff(sizes.cumsum() // size)) + 1
    return starmap(slice, pairwise([0, *cuts.tolist(), len(sizes)]))


def _absence(folder: str) -> OSError | None:
    """Why nothing can be found in a dataset's folder, if so. A lost mount makes every file look deleted."""
    try:
        return None if any(storage_of(folder).names(folder)) else FileNotFoundError(errno.ENOENT, "it is empty")
    except OSError as error:
        return error.with_traceback(None)
