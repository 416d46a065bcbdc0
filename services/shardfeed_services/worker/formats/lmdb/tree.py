"""Walks an LMDB data file's B-tree, a block of pages at a time, to learn where each key and value lies.

The LMDB library is not used. It cannot give a value's offset, it refuses to open a file that its process already has
open, and it dies of SIGBUS on a truncated one. This walk takes no lock, writes nothing and trusts no number it reads.
It knows the 64-bit little-endian files of LMDB 0.9 and 1.0.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from shardfeed.arrays import Array, Ints
from shardfeed.errors import DataError
from shardfeed_services.worker.formats.lmdb.windows import blocks, read_windows, windows_of
from shardfeed_services.worker.index.writer import OpenFile

KEY_HEAD = 32
"""How much of each key `LeafRecords.key_heads` has."""

_MAGIC = b"\xde\xc0\xef\xbe"
_VERSIONS = {16: 1, 24: 3}  # by the size of a page's header
_TREE = struct.Struct("<IHH24xQQ")  # MDB_db
_META = struct.Struct("<4sI16x48s48sQQ")  # MDB_meta: magic, version, two MDB_db, last page, transaction
_NODE = 8  # the header before each key
_BRANCH, _LEAF, _OVERFLOW, _PAGE_KINDS = 0x01, 0x02, 0x04, 0x6F
_BIG_VALUE, _SUB_DATABASE = 0x01, 0x02
_DUPLICATE_KEYS = 0x04
_MAX_DEPTH = 32


class Tree(NamedTuple):
    """One database."""

    page_size: int  # only the free list's has it
    flags: int
    depth: int
    entries: int
    root: int


class LeafRecords(NamedTuple):
    """Consecutive records. Offsets are the file's."""

    key_offsets: Ints
    key_sizes: Ints
    key_heads: Array  # rows x KEY_HEAD, with other bytes after a shorter key
    offsets: Ints
    sizes: Ints
    sub_databases: Array


def header_size(head: bytes) -> int | None:
    """The size of a page's header, if a data file starts with these bytes. 12 is a 32-bit build's."""
    return next((size for size in (16, 24, 12) if head[size : size + 4] == _MAGIC), None)


class Environment:
    """A data file, as of its last commit."""

    def __init__(self, file: OpenFile) -> None:
        self.file = file
        self._header = _checked_header(file)
        # In 1.0, offsets within a page count from its header's end, and a value starts at an even one.
        self._base = 0 if self._header == 16 else self._header
        first = self._meta(0)
        self._page = Tree(*_TREE.unpack(first[0])).page_size
        if self._page not in [1 << bits for bits in range(9, 17)]:
            raise self._damaged(f"its page size is {self._page}")
        free, main, last_page, _ = max(first, self._meta(self._page), key=lambda meta: meta[3])
        stated = last_page + 1
        self._pages = min(stated, file.size // self._page)
        if self._pages < stated and not self._rest_is_free(Tree(*_TREE.unpack(free)), stated):
            raise DataError(
                f"{file.name} is truncated: it has {file.size} bytes, and its header says {stated * self._page}; "
                "copy or download it again"
            )
        self.main = Tree(*_TREE.unpack(main))

    def sub_database(self, offset: int) -> Tree:
        """The database that a record of the main one, with its value at `offset`, stands for."""
        return Tree(*_TREE.unpack(self.file.read(offset, _TREE.size)))

    def records(self, tree: Tree) -> Iterator[LeafRecords]:
        """All of `tree`, in key order. They are as many as `tree.entries`, and their values no larger than the file."""
        if tree.flags & _DUPLICATE_KEYS:
            raise DataError(f"{self.file.name} keeps several values under one key (dupsort); expected one a key")
        leaves = self._leaves(tree)
        count = size = 0
        for block in blocks(len(leaves), self._page):
            records = self._leaf_records(leaves[block])
            count, size = count + len(records.sizes), size + int(records.sizes.sum())
            self._require(count <= tree.entries and size <= self.file.size, "it has more records than it says")
            yield records
        self._require(count == tree.entries, f"it has {count} records, and its header says {tree.entries}")

    def _meta(self, offset: int) -> tuple[bytes, bytes, int, int]:
        magic, version, free, main, last, commit = _META.unpack(self.file.read(offset + self._header, _META.size))
        self._require(magic == _MAGIC, "one of its two header pages is missing")
        if version != _VERSIONS[self._header]:
            raise DataError(f"{self.file.name} has LMDB's data version {version}; expected 1 (0.9) or 3 (1.0)")
        return free, main, last, commit

    def _rest_is_free(self, free: Tree, stated: int) -> bool:
        """Whether every page past the file's end is free. LMDB writes no page that is freed before its commit."""
        absent: set[int] = set()
        try:
            for records in self.records(free):
                for offset, size in zip(records.offsets.tolist(), records.sizes.tolist(), strict=True):
                    words = np.frombuffer(self.file.read(offset, size), "<u8", size // 8)
                    pages = words[1:][: int(words[:1].sum())]  # a count comes first
                    absent.update(pages[(pages >= self._pages) & (pages < stated)].tolist())
        except DataError:
            return False
        return len(absent) == stated - self._pages

    def _leaves(self, tree: Tree) -> Ints:
        if not tree.entries:
            return np.empty(0, np.int64)
        self._require(0 < tree.depth <= _MAX_DEPTH and tree.root < self._pages, "its root is out of range")
        level, total = np.array([tree.root]), 1
        for _ in range(tree.depth - 1):
            children = []
            for block in blocks(len(level), self._page):
                nodes = self._nodes(level[block], _BRANCH)[2]
                children.append(nodes[0] | nodes[1] << 16 | nodes[2] << 32)
                total += len(children[-1])
                self._require(total <= self._pages, "its tree has more pages than the file")
            level = np.concatenate(children)
            self._require(np.diff(np.sort(level)).all(), "its tree reaches a page twice")
        return level

    def _read_pages(self, numbers: Ints, kind: int, width: int) -> Array:
        """The first `width` bytes of pages that must be of this kind. A hole in a download fails here."""
        self._require(((numbers >= 2) & (numbers < self._pages)).all(), "it refers to a page past its end")
        pages = read_windows(self.file, numbers * self._page, width)
        kinds = pages.view("<u2")[:, self._header // 2 - 3] & _PAGE_KINDS
        wrong = (pages.view("<i8")[:, 0] != numbers) | (kinds != kind)
        if wrong.any():
            raise self._damaged(f"page {numbers[wrong.argmax()]} does not hold what its tree expects")
        return pages

    def _nodes(self, numbers: Ints, kind: int) -> tuple[Array, Ints, Ints]:
        """The pages end to end, where each node starts in them, and the four 16-bit words of the nodes' headers."""
        pages = self._read_pages(numbers, kind, self._page)
        words, first = pages.view("<u2"), self._header // 2
        counts = (words[:, first - 2].astype(np.int64) + self._base - self._header) // 2
        self._require(((counts > 0) & (counts * (_NODE + 2) <= self._page)).all(), "a page has an impossible count")
        page = np.repeat(np.arange(len(numbers)), counts)
        slot = np.arange(len(page)) - (counts.cumsum() - counts)[page]
        within = words[page, first + slot].astype(np.int64) + self._base
        inside = (within >= self._header + 2 * counts[page]) & (within + _NODE <= self._page)
        self._require(inside.all(), "a record lies outside its page")
        data, starts = np.append(pages, np.zeros(KEY_HEAD, np.uint8)), page * self._page + within
        return data, starts, windows_of(data, starts, _NODE).view("<u2").T.astype(np.int64)

    def _leaf_records(self, numbers: Ints) -> LeafRecords:
        data, starts, (low, high, flags, key_sizes) = self._nodes(numbers, _LEAF)
        page, sizes, big = starts // self._page, low | high << 16, flags == _BIG_VALUE
        values = starts + _NODE + key_sizes + (key_sizes & 1 if self._base else 0)
        inside = values + np.where(big, 8, sizes) <= (page + 1) * self._page
        self._require((inside & (flags <= _SUB_DATABASE)).all(), "a record runs past its page")
        to_file = (numbers[page] - page) * self._page
        offsets = values + to_file
        overflow = windows_of(data, values[big], 8).view("<i8")[:, 0]
        for block in blocks(len(overflow)):
            spans = self._read_pages(overflow[block], _OVERFLOW, self._header).view("<u4")[:, -1].astype(np.int64)
            fits = (sizes[big][block] + self._header <= spans * self._page) & (overflow[block] + spans <= self._pages)
            self._require(fits.all(), "a value runs past its pages")
        offsets[big] = overflow * self._page + self._header
        heads = windows_of(data, starts + _NODE, KEY_HEAD)
        return LeafRecords(starts + _NODE + to_file, key_sizes, heads, offsets, sizes, flags == _SUB_DATABASE)

    def _require(self, holds: bool | np.bool_, otherwise: str) -> None:
        if not holds:
            raise self._damaged(otherwise)

    def _damaged(self, cause: str) -> DataError:
        return DataError(f"{self.file.name} is damaged, or is being written: {cause}; copy or download it again")


def _checked_header(file: OpenFile) -> int:
    head = file.read(0, min(file.size, 64))
    size = header_size(head)
    if size in _VERSIONS:
        return size
    if size is not None:
        raise DataError(f"{file.name} was written by a 32-bit LMDB; convert it with mdb_dump and mdb_load")
    if not head:
        raise DataError(f"{file.name} is empty: it has 0 bytes, where an LMDB was expected; copy or download it again")
    if head.startswith(b"version https://git-lfs"):
        raise DataError(f"{file.name} is a Git LFS pointer, not the data; run `git lfs pull`")
    raise DataError(f"{file.name} is not an LMDB data file, or is truncated: it starts with {head[:24]!r}")
