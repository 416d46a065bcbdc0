"""Checks JSON and finds where its values lie, without the GIL. No library gives those places.

It accepts what Python's `json.loads` does, given UTF-8. Each value gets a signature, a set of bits; those of a column's
values, joined by `|`, settle its type.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np

from shardfeed_services.worker.index.byte_search import find, step

MAX_NESTING = 60
MOST_ITEMS = 1 << 16

NULL, BOOL, INT, FLOAT, STRING, OBJECT, OTHER, ESCAPED = (1 << bit for bit in range(8))
"""What a value is, or holds in its lists. OTHER is what only JSON text can hold, such as an integer past 64 bits."""
MAX_RANK = 16
LEAVES, LISTS = 8, 32
"""Bit `LEAVES + n` is set for a value that lies within n lists, and bit `LISTS + n` for a list that does."""

SOUND, BLANK, BROKEN, NO_OBJECT, TOO_DEEP, TOO_WIDE = range(6)
ROW, KEY_HASH, KEY_START, KEY_END, SIGNATURE, START, END = range(7)

_QUOTE, _BACKSLASH, _COMMA, _COLON, _MINUS, _PLUS, _DOT, _ZERO, _NINE, _E, _N, _U = b'"\\,:-+.09enu'
_OPEN_LIST, _CLOSE_LIST, _OPEN_OBJECT, _CLOSE_OBJECT = b"[]{}"
_LF, _LOWER = 0x0A, 0x20
_WORDS = np.array([[*word.ljust(10, b"\0")] for word in b"null true false NaN Infinity -Infinity".split()], np.uint8)
_WORD_KINDS = np.array([NULL, BOOL, BOOL, FLOAT, FLOAT, FLOAT])
_LARGEST_INT = np.frombuffer(b"9223372036854775807", np.uint8)
_SPACE, _ESCAPE, _HEX = (
    np.isin(np.arange(256), [*members]) for members in (b" \t\r\n", b'"\\/bfnrt', b"0123456789abcdefABCDEF")
)

_Function = TypeVar("_Function")
_compiled: Callable[[_Function], _Function] = numba.njit(nogil=True, cache=True)


@step
def _byte(data: Any, at: int, end: int) -> int:
    return int(data[np.uint64(at)]) if at < end else 0


@step
def _after_space(data: Any, at: int, end: int) -> int:
    while _SPACE[_byte(data, at, end)]:
        at += 1
    return at


@step
def _after_digits(data: Any, at: int, end: int) -> int:
    """-1 if there is none."""
    start = at
    while _ZERO <= _byte(data, at, end) <= _NINE:
        at += 1
    return at if at > start else -1


@step
def _string(data: Any, at: int, end: int) -> tuple[int, int]:
    """Where it ends and its signature, which is 0 if it is broken. The same holds for the other kinds of value."""
    kind = STRING
    at += 1
    while True:
        at = find(data, at, end, _QUOTE, _BACKSLASH, 32)
        if _byte(data, at, end) != _BACKSLASH:
            return at + 1, kind if _byte(data, at, end) == _QUOTE else 0
        kind |= ESCAPED
        if _byte(data, at + 1, end) == _U:
            for digit in range(at + 2, at + 6):
                if not _HEX[_byte(data, digit, end)]:
                    return at, 0
        elif not _ESCAPE[_byte(data, at + 1, end)]:
            return at, 0
        at += 2


@step
def _scalar(data: Any, at: int, end: int) -> tuple[int, int]:
    first = at + (_byte(data, at, end) == _MINUS)
    stop = first + 1 if _byte(data, first, end) == _ZERO else _after_digits(data, first, end)
    if stop < 0:
        for word in range(len(_WORDS)):
            size = 0
            while _WORDS[word, size] and _WORDS[word, size] == _byte(data, at + size, end):
                size += 1
            if not _WORDS[word, size]:
                return at + size, _WORD_KINDS[word]
        return at, 0
    kind = INT if stop - first <= len(_LARGEST_INT) else OTHER
    if stop - first == len(_LARGEST_INT):
        for digit in range(len(_LARGEST_INT)):
            if data[first + digit] != _LARGEST_INT[digit]:
                kind = INT if data[first + digit] < _LARGEST_INT[digit] else OTHER
                break
    if _byte(data, stop, end) == _DOT:
        stop, kind = _after_digits(data, stop + 1, end), FLOAT
    if stop >= 0 and _byte(data, stop, end) | _LOWER == _E:
        sign = _byte(data, stop + 1, end)
        stop, kind = _after_digits(data, stop + 1 + (sign in (_MINUS, _PLUS)), end), FLOAT
    return (stop, kind) if stop >= 0 else (at, 0)


@step
def _key(data: Any, at: int, end: int) -> tuple[int, int]:
    """Where a member's key ends, and where its value starts, or -1."""
    if _byte(data, at, end) != _QUOTE:
        return at, -1
    stop, kind = _string(data, at, end)
    at = _after_space(data, stop, end)
    return stop, _after_space(data, at + 1, end) if kind and _byte(data, at, end) == _COLON else -1


@step
def _value(data: Any, at: int, end: int) -> tuple[int, int]:
    """Any value. The signature is -1 if it is nested too deep."""
    signature = depth = objects = 0  # `objects` has a bit for each open bracket, the innermost lowest
    while True:
        if objects & 1:
            at = _key(data, at, end)[1]
            if at < 0:
                return end, 0
        byte = _byte(data, at, end)
        is_open = byte | _LOWER == _OPEN_OBJECT
        if is_open:
            kind, at = OBJECT if byte == _OPEN_OBJECT else 0, _after_space(data, at + 1, end)
        else:
            at, kind = _string(data, at, end) if byte == _QUOTE else _scalar(data, at, end)
            if not kind:
                return at, 0
        if not objects:
            place = (LEAVES if kind else LISTS) + depth
            signature |= OTHER if depth > MAX_RANK else kind if kind == NULL and not depth else kind | 1 << place
        if is_open:
            depth, objects = depth + 1, objects << 1 | (kind == OBJECT)
            if depth >= MAX_NESTING:
                return at, -1
            if _byte(data, at, end) | _LOWER != _CLOSE_OBJECT:
                continue
        while depth:
            at = _after_space(data, at, end)
            if _byte(data, at, end) == _COMMA:
                at = _after_space(data, at + 1, end)
                break
            if _byte(data, at, end) != (_CLOSE_OBJECT if objects & 1 else _CLOSE_LIST):
                return at, 0
            at, depth, objects = at + 1, depth - 1, objects >> 1
        if not depth:
            return at, signature


@step
def _object(data: Any, at: int, end: int, row: int, found: Any, count: int, most: int) -> tuple[int, int]:
    """Appends an object's members to `found`. Gives the new count, and a verdict."""
    at = _after_space(data, at, end)
    if at == end:
        return count, BLANK
    if data[at] != _OPEN_OBJECT:
        at, signature = _value(data, at, end)
        return count, NO_OBJECT if signature and _after_space(data, at, end) == end else BROKEN
    at, limit = _after_space(data, at + 1, end), count + most
    more = _byte(data, at, end) != _CLOSE_OBJECT
    while more:
        key_end, start = _key(data, at, end)
        stop, signature = _value(data, start, end) if start >= 0 else (at, 0)
        if signature <= 0 or count == limit:
            return count, TOO_DEEP if signature < 0 else TOO_WIDE if signature else BROKEN
        key_hash = np.uint64(0xCBF29CE484222325)  # FNV-1a
        for place in range(at, key_end):
            key_hash = (key_hash ^ np.uint64(data[place])) * np.uint64(0x100000001B3)
        found[count, ROW], found[count, KEY_HASH], found[count, SIGNATURE] = row, key_hash, signature
        found[count, KEY_START], found[count, KEY_END], found[count, START], found[count, END] = (
            at,
            key_end,
            start,
            stop,
        )
        count, at = count + 1, _after_space(data, stop, end)
        more = _byte(data, at, end) == _COMMA
        if more:
            at = _after_space(data, at + 1, end)
    return count, SOUND if _byte(data, at, end) == _CLOSE_OBJECT and _after_space(data, at + 1, end) == end else BROKEN


@_compiled
def members(data: Any, starts: Any, ends: Any, most: int) -> Any:
    """A verdict on each stretch of `data`, and a row for each member of the SOUND ones. Each may have `most`."""
    room = 0
    for row in range(len(starts)):
        room += min((ends[row] - starts[row]) // 4, most)
    verdicts, found, count = np.empty(len(starts), np.int8), np.empty((room, END + 1), np.int64), 0
    for row in range(len(starts)):
        after, verdicts[row] = _object(data, starts[row], ends[row], row, found, count, most)
        if verdicts[row] == SOUND:
            count = after
    return verdicts, found[:count]


@_compiled
def leaves(data: Any, starts: Any, ends: Any, rank: int) -> Any:
    """Takes apart sound numbers, booleans and nulls that lie within `rank` lists. An empty stretch is a null.

    Gives their text end to end and its bounds, where a null has none; then each list's depth and first item.
    """
    room = lists = len(starts)
    for row in range(len(starts)):
        room += ends[row] - starts[row]
        for at in range(starts[row], ends[row] if rank else 0):
            lists += data[at] == _OPEN_LIST
    text, bounds = np.empty(room, np.uint8), np.empty(room // 2 + len(starts) + 1, np.int32)
    depths, firsts, items = np.empty(lists, np.int8), np.empty(lists, np.int32), np.zeros(rank + 1, np.int32)
    size = lists = bounds[0] = 0
    for row in range(len(starts)):
        at, end, depth = starts[row], ends[row], 0
        while True:
            byte = _byte(data, at, end)
            if _SPACE[byte] or byte in (_CLOSE_LIST, _COMMA):
                at, depth = at + 1, depth - (byte == _CLOSE_LIST)
            elif depth < rank:
                depths[lists], firsts[lists] = depth, items[depth + 1]
                items[depth] += 1
                at, depth, lists = at + 1, depth + 1, lists + 1
            else:
                is_null = byte == _N
                while byte and byte != _CLOSE_LIST and byte != _COMMA and not _SPACE[byte]:
                    text[size] = byte
                    at, size = at + 1, size + (not is_null)
                    byte = _byte(data, at, end)
                items[rank] += 1
                bounds[items[rank]] = size
            if at >= end:
                break
    return text[:size], bounds[: items[rank] + 1], depths[:lists], firsts[:lists]


@_compiled
def line_feeds(data: Any) -> Any:
    """Where they are."""
    places, count, at = np.empty(len(data), np.int32), 0, find(data, 0, len(data), _LF, _LF, 0)
    while at < len(data):
        places[count] = at
        count, at = count + 1, find(data, at + 1, len(data), _LF, _LF, 0)
    return places[:count]


@_compiled
def item_ends(data: Any) -> Any:
    """Where the whole items at the start of `data` end: after a bracket that closes one, or at a comma outside any.

    A bracket that closes nothing is the end of the enclosing list. Its place comes second, or -1. One call finds
    up to `MOST_ITEMS`.
    """
    ends, count, depth, at = np.empty(MOST_ITEMS, np.int32), 0, 0, 0
    while at < len(data) and count < MOST_ITEMS:
        byte = data[at]
        at += 1
        if byte == _QUOTE:
            at = find(data, at, len(data), _QUOTE, _BACKSLASH, 0)
            while at < len(data) and data[at] == _BACKSLASH:
                at = find(data, at + 2, len(data), _QUOTE, _BACKSLASH, 0)
            at += 1
            continue
        closes = byte | _LOWER == _CLOSE_OBJECT
        depth += int(byte | _LOWER == _OPEN_OBJECT) - int(closes)
        if depth < 0:
            return ends[:count], at - 1
        if not depth and (closes or byte == _COMMA):
            ends[count] = at
            count += 1
    return ends[:count], -1
