"""What a folder or a glob must not sweep up: the leftovers of other tools, old revisions, and second names."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from shardfeed.errors import AccessError, DataError
from shardfeed_services.worker.formats.base import SPARE_SUFFIXES
from shardfeed_services.worker.storage.base import File
from shardfeed_services.worker.storage.files import digest_of, look, open_file
from shardfeed_services.worker.storage.probe import HEAD_BYTES, Probe

_LEFTOVER = re.compile(
    # Spark, Hadoop, Hive, Impala and Delta
    r"_(temporary|SUCCESS|(common_|spark_)?metadata|delta_log|change_data|symlink_format_manifest|checkpoints?)"
    r"|_(started_|committed_|tmp[._]|task_tmp\.|SCRATCH|impala_insert_staging).*|.*(_\$folder\$|\.crc)"
    # Hugging Face datasets and img2dataset
    r"|cache-[0-9a-f]{16,}.*\.arrow|.*\.(incomplete|lock)|(dataset_infos?|\d+_stats)\.json|_tmp"
)
_UNFINISHED_MAP = re.compile(r"tmp[a-z0-9_]{8}")
_VERSION = re.compile(r"\d+\.\d+\.\d+")
_IN_SNAPSHOT = re.compile(r".*/snapshots/[^/]+/(.*)")


def swept_names(folder: Probe) -> list[str]:
    """The names in a folder that may be data, or lead to data."""
    names = set(folder.names)
    if is_hub_cache(folder):
        return ["snapshots"]
    if holds_revisions(folder):
        return _current_revision(folder)
    kept = [name for name in folder.names if not _is_leftover(name, names)]
    if _VERSION.fullmatch(folder.path.name):
        builds = [name for name in kept if folder.child(name).child("dataset_info.json").exists]
        if len(builds) > 1:
            raise DataError(f"{folder.path} holds several builds of one dataset, {builds[:5]}; register one of them")
    return kept


def is_hub_cache(folder: Probe) -> bool:
    """Whether it is a repository in the Hugging Face cache, where each revision's files are links into `blobs`."""
    return {"blobs", "snapshots"} <= set(folder.names) <= {"blobs", "snapshots", "refs", "trees"}


def holds_revisions(folder: Probe) -> bool:
    """Whether it is the `snapshots` of such a repository."""
    with suppress(AccessError):
        return folder.path.name == "snapshots" and folder.sibling("blobs").is_dir
    return False


def once_each(files: Iterable[tuple[Path, str]]) -> list[Path]:
    """One name for each file among (path, resolved path) pairs: the first that is no symbolic link, if there is one."""
    kept: dict[tuple[object, ...], list[tuple[Path, File]]] = {}
    for path, resolved in sorted(files, key=lambda pair: str(pair[0]) != pair[1]):
        file = look(resolved)
        alike = kept.setdefault((file.size, file.version, *_meaning(path, resolved)), [])
        if not any(_same(file, other) for _, other in alike[:1]):
            alike.append((path, file))
    return [path for alike in kept.values() for path, _ in alike]


def _is_leftover(name: str, names: set[str]) -> bool:
    """A `.part` with no finished file beside it is a lost shard, and is not passed over."""
    if name.endswith(SPARE_SUFFIXES):
        return (name[:-1] if name.endswith("~") else name.rpartition(".")[0]) in names
    return bool(_LEFTOVER.fullmatch(name) or ("dataset_info.json" in names and _UNFINISHED_MAP.fullmatch(name)))


def _current_revision(snapshots: Probe) -> list[str]:
    main = snapshots.sibling("refs").child("main").head.decode(errors="replace").strip()
    if main in snapshots.names:
        return [main]
    if len(snapshots.names) > 1:
        raise DataError(
            f"{snapshots.path} holds several revisions, and refs/main names none of them; register one, such as "
            f"{snapshots.path / snapshots.names[0]}"
        )
    return snapshots.names


def _meaning(path: Path, resolved: str) -> Sequence[str]:
    """What makes two names of one file different data: a Hive partition, or equal files that a hub cache joined."""
    if "/blobs/" in resolved and (within := _IN_SNAPSHOT.fullmatch(str(path))):
        return [within[1]]
    return [part for part in path.parent.parts if "=" in part]


def _same(file: File, other: File) -> bool:
    """Hard links share a version, but on a mounted bucket so may any files of one size that were written together."""
    if file.path == other.path or file.is_folder:
        return file.path == other.path
    ends = [_ends(each) for each in (file, other)]
    return ends[0] == ends[1] and digest_of(file) == digest_of(other)


def _ends(file: File) -> bytes:
    with open_file(file.path) as handle:
        return handle.read(0, HEAD_BYTES) + handle.read(max(file.size - HEAD_BYTES, 0), HEAD_BYTES)
